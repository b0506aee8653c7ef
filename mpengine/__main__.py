from mpengine.cli.main import main

main()

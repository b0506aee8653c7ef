"""What the page's editor needs to know about lyrics, so that it has no rules of its own.

The editor's text is any text, half written or not. `rows` cuts it into phrases, `shape` gives the
places that a form has for them, and `alignment` puts the two together as a `Draft`. `sheet` marks
a draft and `plan` turns it into a request, so what the page shows is what the model is asked for.
"""

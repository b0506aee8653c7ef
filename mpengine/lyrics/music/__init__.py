"""Words that fit a melody. Times are in beats, and a beat is a quarter note.

`files` reads MIDI or MusicXML as a `Score`, `voice` finds the track to sing, and `phrasing` cuts it
into lines. `contour` says how tones may move over those notes, in `mandarin` or `cantonese`, and
`fit` judges finished words. `midi_writer` and `engraving` put the words back under the notes.

Only `files`, and the modules that it or a writer imports when called, need music21.
"""

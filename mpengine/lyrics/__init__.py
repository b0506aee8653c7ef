"""Lyric forms: from a form's options to the tokens that may come next.

`verse` and `songs` say what a tune, a song or a melody asks for, as a `pattern`. `variants` lays
the options out over each pattern as a `layout` of lines and slots, and ranks the results. `plan`
checks a layout against a vocabulary, so that it can always be completed. `lines` follows a text
through the layout, and `masks` gives the tokens that fit at each place. `compiler` is the way in.
"""

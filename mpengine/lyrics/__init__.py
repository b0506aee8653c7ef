"""Lyric forms: `layout` makes slots of the options, and `cursor` turns them into token masks."""

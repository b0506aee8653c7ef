"""The tune in what was played: its top line, without chords, grace notes and slips."""

from statistics import median

from mpengine.lyrics.music.score import Note, TempoMap

# Nobody sings two syllables this close. Such notes are a chord, or a grace note and its own.
_LEAST_SYLLABLE_SECONDS = 0.07
_LEAST_NOTE_SECONDS = 0.03  # a shorter one is a key brushed by mistake
_MOST_LEGATO_SHARE = 0.6  # of a note, during which the one before it may still sound
_LEAST_ACCOMPANIED_SHARE = 0.2  # of a track's notes lie under others, if it has a left hand
_LEFT_HAND_DEPTH = 9  # semitones below the middle of the tune


def top_line(
    played: list[Note], tempos: TempoMap, lyric_times: set[float]
) -> tuple[list[Note], float]:
    """Notes that do not overlap, and the share of the others that sounded under them."""

    def seconds(start: float, end: float) -> float:
        return tempos.seconds_at(end) - tempos.seconds_at(start)

    line: list[Note] = []
    above: list[int] = []  # for each note that was covered, the pitch that covered it
    for note in sorted(played, key=lambda note: (note.start, -note.pitch)):
        if seconds(note.start, note.end) < _LEAST_NOTE_SECONDS:
            continue
        if not line:
            line.append(note)
            continue
        previous = line[-1]
        overlap = min(previous.end, note.end) - note.start
        sound_together = overlap > _MOST_LEGATO_SHARE * note.length
        start_together = seconds(previous.start, note.start) < _LEAST_SYLLABLE_SECONDS
        both_have_words = (
            previous.start < note.start and {previous.start, note.start} <= lyric_times
        )
        if sound_together and note.pitch < previous.pitch:
            above.append(previous.pitch)
        elif start_together and not both_have_words:
            line[-1] = note
            if sound_together:
                above.append(note.pitch)
        else:
            line[-1] = previous._replace(end=min(previous.end, note.start))
            line.append(note)

    chord_share = len(above) / len(played)
    if chord_share >= _LEAST_ACCOMPANIED_SHARE:  # the left hand plays on while the tune rests
        lowest = median(above) - _LEFT_HAND_DEPTH
        line = [note for note in line if note.pitch >= lowest]
    return line, chord_share

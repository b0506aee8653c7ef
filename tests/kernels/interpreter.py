"""Importing this spares Triton's interpreter the half of its work that has no effect."""

import os
from dataclasses import replace


def _skip_unread_overflow_checks(interpreter):
    """Each 32-bit sum is done again in 64 bits, for an assertion that only `debug` would make."""
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=builder.options.debug)


def _patch_language_once_a_launch(interpreter):
    """Each call of a device function searches triton.language for what is not yet replaced."""
    patch_language = interpreter._patch_lang
    launch = interpreter.GridExecutor.__call__
    patched_modules = set()

    def patch_if_new(function):
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return patch_language(function)

    def launch_afresh(*arguments, **options):
        patched_modules.clear()  # the last launch undid its patches
        return launch(*arguments, **options)

    interpreter._patch_lang = patch_if_new
    interpreter.GridExecutor.__call__ = launch_afresh


if os.environ.get("TRITON_INTERPRET") == "1":
    from triton.runtime import interpreter

    _skip_unread_overflow_checks(interpreter)
    _patch_language_once_a_launch(interpreter)

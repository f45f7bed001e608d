"""Finds the commands that start an engine in shell text. Nothing is executed.

`launches` is the way in. It has `script` follow valid bash, through bash/, and `prose` scan any other text.
Both read it with `lexer`, and give the words of a command to `programs`.
"""

#!/usr/bin/python3
"""A module of Salt's that looks like a program."""


def word():
    return "module word"

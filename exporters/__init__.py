"""Functions from a program to a file, chosen by the file's suffix."""

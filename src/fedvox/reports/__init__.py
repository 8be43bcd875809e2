"""Plots and HTML pages, made from the files of finished or unfinished runs."""

"""A program that was written against commit 44156c9 keeps working."""

import subprocess
import sys

from tests.release import interface


def test_every_public_function_takes_what_it_took_and_requires_nothing_new(expected):
    now = interface.signatures()
    for name, before in expected["signatures"].items():
        positional = [each for each in before if each[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional, name
        assert all(each in now[name] for each in before), name
        assert not [each for each in now[name] if each not in before and "_empty" in each[2]], name


def test_every_result_has_the_fields_that_it_had(expected):
    now = interface.result_fields()
    assert {name: set(before) - set(now[name]) for name, before in expected["result_fields"].items()} == {
        name: set() for name in expected["result_fields"]
    }


def test_every_command_takes_the_arguments_and_flags_that_it_took_and_requires_no_other(expected):
    now = interface.commands()
    for name, before in expected["commands"].items():
        arguments = [[each for each in listed if each[0][0] != "-"] for listed in (before, now[name])]
        assert arguments[0] == arguments[1] and all(each in now[name] for each in before), name
        assert not [each for each in now[name] if each[1] and each not in before], name


def test_every_command_prints_the_json_keys_that_it_printed(stored, expected):
    now = interface.json_keys()
    for command, before in expected["json_keys"].items():
        assert set(before) <= set(now[command]), command


def test_deploy_and_report_can_be_called_after_their_modules_have_been_imported(stored):
    script = """
import fedvox.deploy.apps, fedvox.reports.pages, fedvox
from fedvox import deploy, report
assert report("sweep", out="page.html").exists() and fedvox.report is report
assert deploy("transformer.yaml", {"privacy.population": 8}, out="new", nodes=2) and fedvox.deploy is deploy
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)

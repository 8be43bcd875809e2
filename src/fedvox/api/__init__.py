"""The functions behind the commands, under the commands' names."""

from fedvox.api import node
from fedvox.api.deployment import deploy, serve, tryout
from fedvox.api.exports import export
from fedvox.api.labels import label
from fedvox.api.language_models import lm
from fedvox.api.scores import eval, evaluate
from fedvox.api.training import audit, dry_run, sweep, train
from fedvox.api.transcripts import transcribe
from fedvox.reports.pages import report

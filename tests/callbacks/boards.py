"""Logs as TensorBoard reads them."""

import json

from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client


def steps(run, tag):
    return [event.step for event in EventAccumulator(run).Reload().Scalars(tag)]


def hparams_tab(folder):
    """Return each run's row of the tab: the settings and the metrics that the tab has columns for."""
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(folder).Reload()
    plugin = HParamsPlugin(TBContext(data_provider=data_provider.MultiplexerDataProvider(events, folder)))

    def ask(route, **request):
        return json.loads(Client(plugin.get_plugin_apps()[route]).post(data=json.dumps(request)).text)

    columns = {column["name"] for column in ask("/experiment")["hparamInfos"]}
    groups = ask("/session_groups", sliceSize=99, allowedStatuses=["STATUS_UNKNOWN", "STATUS_SUCCESS"])["sessionGroups"]
    return {
        group["name"]: {name: value for name, value in group["hparams"].items() if name in columns}
        | {metric["name"]["tag"]: metric["value"] for metric in group["metricValues"]}
        for group in groups
    }

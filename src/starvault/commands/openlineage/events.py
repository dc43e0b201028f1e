"""A run as OpenLineage's events. They are made of the model and of counts, and so hold no delivered value."""

import datetime as dt
import logging
import os
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from uuid import UUID

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import column_lineage_dataset as columns
from openlineage.client.facet_v2 import (
    error_message_run,
    input_statistics_input_dataset,
    job_type_job,
    output_statistics_output_dataset,
    parent_run,
    processing_engine_run,
    schema_dataset,
    tags_run,
)
from openlineage.client.uuid import generate_new_uuid

from starvault.audit.report import Report, Step
from starvault.commands.openlineage.names import DatasetName, source_names, table_name
from starvault.commands.project import Project
from starvault.runner.lineage import COPIED, Input, Lineage, description_of

if TYPE_CHECKING:
    from starvault.commands.session import Session

VERSION = version("starvault")
PRODUCER = f"urn:starvault:{VERSION}"


def configured_client() -> OpenLineageClient:
    client = OpenLineageClient()
    if client.transport.kind == "console":
        if not (client.config.transport or {}).get("type"):
            raise ValueError("it has neither OPENLINEAGE_URL nor a `transport`")
        log = logging.getLogger(type(client.transport).__module__)  # that transport only logs, at a level that is off
        log.setLevel(logging.INFO)
        if not log.hasHandlers():
            log.addHandler(logging.StreamHandler())
    return client


class RunEvents:
    def __init__(self, project: Project, report: Report) -> None:
        self.report, self.id = report, str(generate_new_uuid())
        self.namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "starvault"
        self.job = ".".join(filter(None, (project.folder.name, project.target, report.command)))

    def start(self) -> RunEvent:
        return self._event(RunState.START, {})

    def end(self, session: "Session | None", failure: BaseException | None) -> RunEvent:
        """A run has datasets once it is published. A failure's own message may quote a file, so it stays behind."""
        facets: dict[str, Any] = {}
        if self.report.run_id:
            number = tags_run.TagsRunFacetFields("starvault_run_id", str(self.report.run_id), "STARVAULT")
            facets["tags"] = tags_run.TagsRunFacet([number], producer=PRODUCER)
        if failure:
            message = f"{type(failure).__name__}. The command's output has the reason."
            facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(message, "python", producer=PRODUCER)
        event = self._event(RunState.FAIL if failure else RunState.COMPLETE, facets)
        if session and session.is_published:
            datasets = _Datasets(session)
            event.inputs, event.outputs = list(datasets.inputs()), list(datasets.outputs())
        return event

    def _event(self, state: RunState, facets: dict[str, Any]) -> RunEvent:
        engine = processing_engine_run.ProcessingEngineRunFacet(VERSION, "starvault", producer=PRODUCER)
        kind = job_type_job.JobTypeJobFacet("BATCH", "STARVAULT", "COMMAND", producer=PRODUCER)
        return RunEvent(
            eventType=state,
            eventTime=dt.datetime.now(dt.UTC).isoformat(),
            run=Run(self.id, {"processing_engine": engine, **_parent(), **facets}),
            job=Job(self.namespace, self.job, {"jobType": kind}),
            producer=PRODUCER,
        )


def _parent() -> dict[str, Any]:
    """The scheduler's run that started this one."""
    if not (given := os.environ.get("OPENLINEAGE_PARENT_ID")):
        return {}
    try:
        namespace, job, run = given.rsplit("/", 2)
        parent = parent_run.Run(str(UUID(run)))
    except ValueError:
        raise ValueError("OPENLINEAGE_PARENT_ID is not NAMESPACE/JOB/RUN-UUID") from None
    return {"parent": parent_run.ParentRunFacet(parent, parent_run.Job(namespace, job), producer=PRODUCER)}


class _Datasets:
    """The sources are the inputs, and all of the model's tables the outputs, so a job keeps its shape between runs."""

    def __init__(self, session: "Session") -> None:
        self.model, self.steps = session.model, {step.table: step for step in session.report.steps}
        self.entries = self.model.lineages()
        self.names = {label: table_name(session.engine, entry.table) for label, entry in self.entries.items()}
        self.origins = {
            source.table.label: source_names(session.project, source.name, source.settings)
            for source in self.model.sources.values()
        }

    def inputs(self) -> Iterator[InputDataset]:
        """Sources that read the same files or table share a dataset."""
        readers: dict[DatasetName, list[Lineage]] = {}
        for label, names in self.origins.items():
            for name in names:
                readers.setdefault(name, []).append(self.entries[label])
        for name, entries in readers.items():
            fields = {
                field.name: field for entry in entries for field in self._fields(entry) if _is_read(entry, field.name)
            }
            schema = schema_dataset.SchemaDatasetFacet(list(fields.values()), producer=PRODUCER)
            counts: dict[str, Any] = {}
            label = entries[0].table.label
            if len(entries) == 1 and len(self.origins[label]) == 1:  # or else no count is its own
                facet = input_statistics_input_dataset.InputStatisticsInputDatasetFacet
                counts["inputStatistics"] = facet(self._step(label).read, producer=PRODUCER)
            yield InputDataset(*name, counts, facets={"schema": schema})

    def outputs(self) -> Iterator[OutputDataset]:
        for label, node in self.model.owners().items():
            entry, step = self.entries[label], self._step(label)
            facets: dict[str, Any] = {
                "schema": schema_dataset.SchemaDatasetFacet(self._fields(entry), producer=PRODUCER)
            }
            made_of = {name: list(self._input_fields(entry, name)) for name in entry.table.columns}
            if fields := {name: columns.Fields(inputs) for name, inputs in made_of.items() if inputs}:
                facets["columnLineage"] = columns.ColumnLineageDatasetFacet(fields, producer=PRODUCER)
            facet = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
            counts: dict[str, Any] = {"outputStatistics": facet(step.inserted + step.updated, producer=PRODUCER)}
            yield OutputDataset(*self.names[label], {} if node.is_view else counts, facets=facets)

    def _step(self, label: str) -> Step:
        return self.steps.get(label, Step(label))

    def _fields(self, entry: Lineage) -> list[schema_dataset.SchemaDatasetFacetFields]:
        label, field = entry.table.label, schema_dataset.SchemaDatasetFacetFields
        types = entry.table.columns.items()
        return [field(name, kind, description_of(self.entries, Input(label, name)) or None) for name, kind in types]

    def _input_fields(self, entry: Lineage, column: str) -> Iterator[columns.InputField]:
        if not (rule := entry.rules.get(column)):
            return
        if _is_read(entry, column):
            how = columns.Transformation("DIRECT", "TRANSFORMATION", rule.staging)
            yield from (columns.InputField(*name, column, [how]) for name in self.origins.get(entry.table.label, ()))
        how = columns.Transformation("DIRECT", "IDENTITY" if rule.text == COPIED else "TRANSFORMATION", rule.text)
        yield from (columns.InputField(*self.names[place.table], place.column, [how]) for place in rule.inputs)


def _is_read(entry: Lineage, column: str) -> bool:
    """Whether it is a column of history that its source delivers."""
    return column in entry.rules and bool(entry.rules[column].staging)

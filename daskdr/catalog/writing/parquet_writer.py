"""Writing one Parquet file."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from daskdr.catalog.locations import Location
from daskdr.catalog.source import Column, Table
from daskdr.catalog.writing.job import Job, arrow_schema, load_part, part, save_part, to_arrow
from daskdr.catalog.writing.ownership import BLANK_CHECKSUM
from daskdr.catalog.writing.staging import created
from daskdr.engine.scheduling import block_bytes


def write_parquet(job: Job) -> None:
    """Write row groups of about a block each."""
    job.write_blocks(partial(_save, job.stage, job.columns))
    job.finish(partial(_join, job.stage, job.columns, len(job.lengths), block_bytes()))


def _save(stage: Location, columns: list[Column], number: int, table: Table) -> None:
    save_part(part(stage, number), to_arrow(table, columns))


def _join(stage: Location, columns: list[Column], count: int, group_bytes: int) -> None:
    schema = arrow_schema(columns)
    # Dictionaries of measured values only cost time.
    texts = [column.name for column in columns if column.is_text]
    with (
        created(stage) as stream,
        pq.ParquetWriter(stream, schema, use_dictionary=texts, write_page_checksum=True) as writer,
    ):
        writer.add_key_value_metadata({"written_by": BLANK_CHECKSUM})
        pending = []
        for number in range(count):
            pending.append(load_part(part(stage, number)))
            if sum(table.nbytes for table in pending) >= group_bytes // 2 or number == count - 1:
                writer.write_table(pa.concat_tables(pending))
                pending = []

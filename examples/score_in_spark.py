"""Scores a Spark data frame with `mapInArrow`.

    spark-submit examples/score_in_spark.py runs/din datasets/movielens/test.parquet scores user_id

Each executor needs the package `xdl-train`, and must be able to read the run: give a URL such as
s3://bucket/runs/din, or a shared folder.
"""

import sys
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

import xdl


def score(rows: DataFrame, run_path: str, keep: list[str]) -> DataFrame:
    """The columns `keep`, and one for each task."""
    # A run pickles as the path of one checkpoint, so all partitions score with the same weights.
    # Spark runs a task on each core, so a task takes one thread.
    run = xdl.load(run_path, threads=1)

    def score_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from run.predict(batch, keep=keep).to_batches()

    schema = run.predict(rows.limit(1).toArrow(), keep=keep).schema
    return rows.mapInArrow(score_partition, from_arrow_schema(schema))


def main() -> None:
    run_path, data, output, *keep = sys.argv[1:]
    spark = SparkSession.builder.appName("xdl scores").getOrCreate()
    score(spark.read.parquet(data), run_path, keep).write.parquet(output)


if __name__ == "__main__":
    main()

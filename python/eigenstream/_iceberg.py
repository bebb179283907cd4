"""Iceberg tables. pyiceberg plans the scan, and our own decoder reads the files where it can."""

from typing import Any

# A catalog hands out these settings with a table, and our own clients would not know of them.
OF_A_STORE = ("s3.", "client.", "gcs.", "adls.")


def is_iceberg(x: object) -> bool:
    is_theirs = any(kind.__module__.startswith("pyiceberg.") for kind in type(x).__mro__)
    return is_theirs and (hasattr(x, "plan_files") or hasattr(x, "scan"))


def scan_of(x: Any) -> Any:
    """A scan holds one snapshot of its table, so all passes read the same rows."""
    return x if hasattr(x, "plan_files") else x.scan()


def columns_of(scan: Any) -> list[tuple[str, int]]:
    return [(field.name, field.field_id) for field in scan.projection().fields]


def plain_files(scan: Any) -> list[str]:
    """The files of a scan if it takes all their rows as they stand, and otherwise none."""
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.manifest import FileFormat

    has_own_store = any(name.startswith(OF_A_STORE) for name in scan.io.properties)
    has_defaults = any(field.initial_default is not None for field in scan.projection().fields)
    # Files that were added from another table have no field ids, and may lack the partition columns.
    if scan.limit is not None or has_defaults or scan.table_metadata.name_mapping() is not None:
        return []
    paths = []
    for task in scan.plan_files():
        path = task.file.file_path.removeprefix("file:")
        is_local = path.startswith("/")
        is_reachable = is_local or (path.startswith(("s3://", "s3a://", "gs://")) and not has_own_store)
        is_whole = not task.delete_files and task.residual == AlwaysTrue()
        if not (is_reachable and is_whole and task.file.file_format == FileFormat.PARQUET):
            return []
        paths.append("/" + path.lstrip("/") if is_local else path)
    return paths

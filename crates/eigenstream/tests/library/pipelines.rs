//! The library inside someone else's program: its async runtime, and its own errors.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use eigenstream::{Dataset, NumberType, Output, Pca, Runtime};
use serde_json::json;

use crate::support::{Folder, assert_fits, csv, dense, fit, rows};

/// The address of a server on loopback that answers every request with this `body`.
fn serve(body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/x.csv", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            BufReader::new(&connection)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let head =
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            let _ = connection.write_all((head + &body).as_bytes());
        }
    });
    address
}

/// Makes the folder `table` a Delta table of the one file in it, whose columns are `pc1` and `pc2`.
fn write_delta_log(folder: &Folder) {
    let field = |name| json!({"name": name, "type": "double", "nullable": true, "metadata": {}});
    let schema = json!({"type": "struct", "fields": [field("pc1"), field("pc2")]}).to_string();
    let size = folder.path("table/x.parquet").metadata().unwrap().len();
    let format = json!({"provider": "parquet", "options": {}});
    let actions = [
        json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
        json!({"metaData": {"id": "t", "format": format, "schemaString": schema, "partitionColumns": [], "configuration": {}}}),
        json!({"add": {"path": "x.parquet", "partitionValues": {}, "size": size, "modificationTime": 0, "dataChange": true}}),
    ];
    folder.save(
        "table/_delta_log/00000000000000000000.json",
        actions.map(|action| action.to_string()).join("\n"),
    );
}

#[test]
fn remote_files_and_delta_tables_are_read_inside_either_kind_of_runtime() {
    let x = rows(50, 2);
    let url = serve(csv(&x, 2));
    let folder = Folder::new();
    std::fs::create_dir(folder.path("table")).unwrap();
    fit(json!({}), &x)
        .unwrap()
        .transform(&dense(&x, NumberType::F64), &Output::to(folder.path("table/x.parquet")))
        .unwrap();
    write_delta_log(&folder);
    for mut builder in
        [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
    {
        builder.build().unwrap().block_on(async {
            let table = Dataset::open(folder.path("table")).unwrap();
            assert_eq!(table.table_version(), Some(0));
            assert_fits(Pca::new().fit(&table), &x);
            assert_fits(Pca::new().fit(&Dataset::open(&url).unwrap()), &x);
        });
    }
}

#[test]
fn the_error_of_a_callback_stops_the_run_and_comes_back() {
    let x = rows(500, 3);
    let output = Output::in_memory().with_runtime(Runtime::new().with_block_rows(5));
    let mut calls = 0;
    let outcome =
        fit(json!({}), &x).unwrap().try_transform_each(&dense(&x, NumberType::F64), &output, |_| {
            calls += 1;
            if calls == 2 { Err(Box::<dyn Error>::from("the queue is full")) } else { Ok(()) }
        });
    assert_eq!((calls, outcome.unwrap_err().to_string()), (2, "the queue is full".into()));
}

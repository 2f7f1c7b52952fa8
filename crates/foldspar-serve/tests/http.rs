//! What only Rust can serve over HTTP. The tests of `foldspar serve` cover the protocol.
#![cfg(feature = "http")]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use foldspar::prelude::*;
use foldspar_serve::http::{Server, ServerOptions};
use foldspar_serve::{Engine, Options, Port, Source};

/// `parameters` are those of the output.
fn post(address: SocketAddr, value: i32, parameters: &str) -> String {
    let input = format!(r#"{{"name":"x","datatype":"INT32","shape":[1],"data":[{value}]}}"#);
    let body = format!(r#"{{"inputs":[{input}],"outputs":[{{"name":"y","parameters":{{{parameters}}}}}]}}"#);
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!(
        "POST /v2/models/negate/infer HTTP/1.1\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_function_is_served_and_its_panic_is_one_requests_500() -> Result<()> {
    let port = |name, size| [Port::new(name, DType::I32, [size])];
    let negate = Source::function(port("x", Some(1)), port("y", None), |inputs| {
        assert_ne!(inputs[0].item::<i32>()?, 13, "unlucky");
        Ok(vec![inputs[0].neg().expand([inputs[0].item::<i64>()? as usize])?])
    });
    let server = Server::bind("127.0.0.1:0", ServerOptions::new())?;
    server.add("negate", Engine::start(negate, Options::new().workers(1))?);
    let (address, (stop, stopped)) = (server.address(), tokio::sync::oneshot::channel::<()>());
    let serving = std::thread::spawn(|| server.run_until(async { drop(stopped.await) }));

    let failed = post(address, 13, "");
    assert!(
        failed.starts_with("HTTP/1.1 500") && failed.contains(r#"{"error":"run: the model panicked"#),
        "{failed}"
    );
    for (count, parameters, cause) in [
        (1 << 30, "", "binary_data"),
        (1 << 30, r#""binary_data":true"#, "the response is too large"),
        ((1 << 20) + 1, r#""classification":2000000"#, "1048577 classes"),
    ] {
        let vast = post(address, count, parameters);
        assert!(vast.starts_with("HTTP/1.1 400") && vast.contains(cause), "{vast}");
    }
    let answered = post(address, 2, "");
    assert!(
        answered.ends_with(r#"[{"name":"y","datatype":"INT32","shape":[2],"data":[-2,-2]}]}"#),
        "{answered}"
    );

    drop(stop);
    serving.join().unwrap()
}

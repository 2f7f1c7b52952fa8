//! The body of an inference request, sent over the loopback interface to a server in this process.
//!
//! The first byte picks the type of the model, and the second the encoding and whether the model has two inputs. The
//! rest is the body, in which the first zero byte, if it is not compressed, parts the JSON from the binary tensors.

#![no_main]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{LazyLock, Mutex};
use std::{future, thread};

use foldspar::DType;
use foldspar_serve::http::{Server, ServerOptions};
use foldspar_serve::{Engine, Options, Port, Source};

/// Each of its models gives back its first input.
static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let server = Server::bind("127.0.0.1:0", ServerOptions::new().max_body(1 << 20)).unwrap();
    for &dtype in DType::ALL {
        let inputs = [Port::new("x", dtype, [None, Some(2)]), Port::new("other", dtype, [None; 3])];
        for count in [1, 2] {
            let output = Port::new("y", dtype, [None, Some(2)]);
            let echo = Source::function(&inputs[..count], [output], |inputs| Ok(inputs[..1].to_vec()));
            server.add(&format!("{dtype}-{count}"), Engine::start(echo, Options::new().workers(1)).unwrap());
        }
    }
    let address = server.address();
    thread::spawn(|| server.run_until(future::pending()).unwrap());
    address
});

/// Kept open, since a connection for each input would use up the ports.
static CONNECTION: Mutex<Option<BufReader<TcpStream>>> = Mutex::new(None);

/// The head of the response, in lower case, and its body.
fn exchange(request: &[u8]) -> (String, Vec<u8>) {
    let mut kept = CONNECTION.lock().unwrap();
    let mut stream = kept.take().unwrap_or_else(|| BufReader::new(TcpStream::connect(*SERVER).unwrap()));
    stream.get_mut().write_all(request).unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).unwrap(), 0, "the server hung up");
    }
    head.make_ascii_lowercase();
    let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; len.expect("a response has a length")];
    stream.read_exact(&mut body).unwrap();
    *kept = Some(stream).filter(|_| !head.contains("connection: close"));
    (head, body)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[dtype, form], body)) = input.split_first_chunk() else { return };
    let (dtype, form) = (DType::ALL[usize::from(dtype) % DType::ALL.len()], usize::from(form));
    let mut body = body.to_vec();
    let header = match (form / 2 % 3, body.iter().position(|&byte| byte == 0)) {
        (0, None) => String::new(),
        (0, Some(end)) => {
            body.remove(end);
            format!("Inference-Header-Content-Length: {end}\r\n")
        }
        (1, _) => "Content-Encoding: gzip\r\n".into(),
        _ => "Content-Encoding: deflate\r\n".into(),
    };
    let (inputs, len) = (1 + form % 2, body.len());
    let head =
        format!("POST /v2/models/{dtype}-{inputs}/infer HTTP/1.1\r\n{header}Content-Length: {len}\r\n\r\n");
    let (head, body) = exchange(&[head.as_bytes(), &body].concat());
    // The request may set a timeout that is too short.
    let is_expected = ["200", "400", "413", "504"].contains(&&head["http/1.1 ".len()..][..3]);
    assert!(is_expected, "{head}{}", body.escape_ascii());
    if head.contains("content-type: application/json") {
        serde_json::from_slice::<&serde_json::value::RawValue>(&body).unwrap();
    }
});

//! A small HTTP server on a loopback port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

pub struct Request {
    pub path: String,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

/// Gives the server's URL, and the requests as they come. `answer` gives a status and a body.
pub fn serve(
    mut answer: impl FnMut(&Request) -> (u16, Vec<u8>) + Send + 'static,
) -> (String, Receiver<Request>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, requests)) = (format!("http://{}", listener.local_addr().unwrap()), channel());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let lines = Vec::from_iter(
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let (path, head) =
                (lines[0].split(' ').nth(1).unwrap().to_owned(), lines.join("\n").to_lowercase());
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut request = Request { path, head, body: vec![0; length.unwrap_or(0)] };
            reader.read_exact(&mut request.body).unwrap();

            let (status, body) = answer(&request);
            sender.send(request).ok();
            let head =
                format!("HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            (&stream).write_all(&[head.as_bytes(), &body].concat()).ok();
        }
    });
    (url, requests)
}

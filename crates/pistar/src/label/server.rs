//! The label page over HTTP. It listens on loopback, and takes actions only from the page that it served.

use std::io::Read;
use std::net::Ipv4Addr;

use anyhow::{Result, anyhow};
use tiny_http::{Header, Method, Request, Response, Server};

use super::queue::Queue;
use crate::pages::label_page;

const USUAL_PORT: u16 = 8765;
const LARGEST_REQUEST: u64 = 4096;
const OWN_NAMES: [&str; 2] = ["127.0.0.1", "localhost"];

pub fn listen(port: Option<u16>) -> Result<(Server, u16)> {
    let on = |port| Server::http((Ipv4Addr::LOCALHOST, port));
    let server = port.map_or_else(|| on(USUAL_PORT).or_else(|_| on(0)), on).map_err(|cause| {
        anyhow!(
            "can't listen on port {}: {cause}\nhint: give another --port, or leave it out to take a free one",
            port.unwrap_or(0)
        )
    })?;
    let port = server.server_addr().to_ip().map_or(0, |address| address.port());
    Ok((server, port))
}

/// One request at a time, until the queue has the labels that it wants.
pub fn serve(server: &Server, queue: &mut Queue) {
    for mut request in server.incoming_requests() {
        let (status, kind, body) = match answer(&mut request, queue) {
            Ok((kind, body)) => (200, kind, body),
            Err((status, problem)) => (status, "text/plain", problem),
        };
        let mut response = Response::from_string(body).with_status_code(status);
        let kind = format!("{kind}; charset=utf-8");
        for (name, value) in
            [("Content-Type", kind.as_str()), ("Cache-Control", "no-store"), ("X-Frame-Options", "DENY")]
        {
            response.add_header(Header::from_bytes(name, value).expect("they are ASCII"));
        }
        // A tab that has been closed needs no answer.
        request.respond(response).ok();
        if queue.is_over() {
            return;
        }
    }
}

fn answer(request: &mut Request, queue: &mut Queue) -> Result<(&'static str, String), (u16, String)> {
    let header = |name| {
        request
            .headers()
            .iter()
            .find(|header| header.field.equiv(name))
            .map(|header| header.value.to_string())
    };
    // Another site can point a name of its own at this address. The port may be a tunnel's.
    let host =
        header("Host").filter(|host| OWN_NAMES.iter().any(|name| host.split(':').next() == Some(name)));
    let host = host.ok_or((403, "open the page as 127.0.0.1 or localhost".into()))?;
    let is_own_page = header("Origin") == Some(format!("http://{host}"));

    match (request.method(), request.url().split('?').next()) {
        (Method::Get, Some("/")) => Ok(("text/html", label_page())),
        (Method::Post, Some("/action")) if !is_own_page => {
            Err((403, "only pistar's own page may change the labels".into()))
        }
        (Method::Post, Some("/action")) => {
            let action = serde_json::from_reader(request.as_reader().take(LARGEST_REQUEST))
                .map_err(|cause| (400, cause.to_string()))?;
            let view = queue.act(action).map_err(|error| (409, format!("{error:#}")))?;
            Ok(("application/json", view.to_string()))
        }
        _ => Err((404, "there is no such page".into())),
    }
}

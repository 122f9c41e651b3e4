//! The HTTP client, for the hub and for reward servers.

use std::env;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy, ProxyProtocol};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This machine, in the syntax of NO_PROXY. To a proxy, these names would mean the proxy's own machine.
const LOOPBACK: [&str; 5] = ["localhost", "*.localhost", "127.*", "[::1]", "0.0.0.0"];

/// Trusts the system's certificates, and uses the environment's proxy for every host but this machine.
pub fn http_agent() -> Agent {
    // rustls prefers aws-lc, for its post-quantum key exchange, but that is a large C library to build.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(Proxy::try_from_env().map(except_loopback))
        .user_agent(concat!("pistar/", env!("CARGO_PKG_VERSION")))
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT));
    config.build().into()
}

/// ureq can't add exceptions to a proxy, so it is built again.
fn except_loopback(proxy: Proxy) -> Proxy {
    // ureq is built without SOCKS. It passes over such a proxy only if it read the setting itself.
    if !matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) {
        return proxy;
    }
    let mut builder = Proxy::builder(proxy.protocol()).host(proxy.host()).port(proxy.port());
    if let Some(username) = proxy.username() {
        builder = builder.username(username);
    }
    if let Some(password) = proxy.password() {
        builder = builder.password(password);
    }
    let exceptions = env::var("NO_PROXY").or_else(|_| env::var("no_proxy")).unwrap_or_default();
    for host in exceptions.split(',').map(str::trim).chain(LOOPBACK) {
        builder = builder.no_proxy(host);
    }
    builder.build().unwrap_or(proxy)
}

pub(crate) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// `Retry-After` gives seconds or a date. The hub's `RateLimit` gives the requests left as `r`, and the
/// seconds until there are more as `t`.
pub fn requested_wait(response: &Response<Body>) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    if let Some(value) = header(response, "retry-after") {
        let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
        return seconds(value).or_else(|| httpdate::parse_http_date(value).ok().map(until));
    }
    let limit: Vec<&str> = header(response, "ratelimit")?.split(';').map(str::trim).collect();
    limit.iter().find_map(|part| seconds(part.strip_prefix("t=")?)).filter(|_| limit.contains(&"r=0"))
}

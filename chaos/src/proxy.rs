//! A TCP proxy between two loopback ports that delays, stalls, cuts and loses traffic on demand.

use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot, watch};

const CHUNK_BYTES: usize = 64 * 1024;

/// How much of a connection's first requests is kept for [`Proxy::blackhole_senders_of`].
const REMEMBERED_BYTES: usize = 64 * 1024;

/// A running proxy. It has a thread of its own, and dropping it closes every connection.
///
/// Methods that look for text see it only on unencrypted connections, and only within one read.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    _running: oneshot::Sender<()>,
}

#[derive(Default)]
struct Shared {
    rules: Mutex<Rules>,
    stalled: watch::Sender<bool>,
}

#[derive(Default)]
struct Rules {
    delay: Duration,
    refusing: bool,
    trap: Option<(Direction, Vec<u8>)>,
    dropped_replies: usize,
    links: Vec<Weak<Link>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

/// One client's connection.
#[derive(Default)]
struct Link {
    cut: Notify,
    state: Mutex<LinkState>,
}

#[derive(Default)]
struct LinkState {
    first_requests: Vec<u8>,
    blackholed: bool,
    loses_next_reply: bool,
}

impl Proxy {
    /// Listens on a free loopback port and forwards to the loopback port `upstream`.
    pub fn start(upstream: u16) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (running, dropped) = oneshot::channel();
        let proxy = Self { port: listener.local_addr()?.port(), shared: Arc::default(), _running: running };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            runtime.spawn(shared.accept(listener, upstream));
            runtime.block_on(dropped)
        });
        Ok(proxy)
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The way to a throwaway PostgreSQL through this proxy.
    pub fn postgres_url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    /// Holds back everything that is read, in each direction, for this long.
    pub fn delay(&self, delay: Duration) {
        self.shared.rules.lock().delay = delay;
    }

    /// While stalled, nothing passes on any connection, old or new. Afterwards it all arrives, late.
    pub fn stall(&self, stalled: bool) {
        self.shared.stalled.send_replace(stalled);
    }

    /// While refusing, new connections are closed at once.
    pub fn refuse(&self, refusing: bool) {
        self.shared.rules.lock().refusing = refusing;
    }

    /// Closes every open connection, blackholed ones too.
    pub fn cut(&self) {
        self.links().iter().for_each(|link| link.cut.notify_one());
    }

    /// Silences every open connection for good: neither end hears anything more, not even that the other has closed.
    /// New connections work. Returns how many it silenced.
    pub fn blackhole(&self) -> usize {
        self.blackhole_senders_of("")
    }

    /// As [`blackhole`](Self::blackhole), for the connections whose client has sent `text`, such as `LISTEN`.
    pub fn blackhole_senders_of(&self, text: &str) -> usize {
        let mut links = self.links();
        links.retain(|link| contains(&link.state.lock().first_requests, text.as_bytes()));
        links.iter().for_each(|link| link.state.lock().blackholed = true);
        links.len()
    }

    /// Forwards the next request that holds `text`, then closes its connection in place of the reply.
    pub fn drop_reply_to(&self, text: &str) {
        self.shared.rules.lock().trap = Some((Direction::Request, text.into()));
    }

    /// Closes the connection in place of the next reply that holds `text`.
    pub fn drop_reply_containing(&self, text: &str) {
        self.shared.rules.lock().trap = Some((Direction::Reply, text.into()));
    }

    /// How many replies have been dropped.
    pub fn dropped_replies(&self) -> usize {
        self.shared.rules.lock().dropped_replies
    }

    fn links(&self) -> Vec<Arc<Link>> {
        self.shared.rules.lock().links.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: std::net::TcpListener, upstream: u16) -> io::Result<()> {
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (client, _) = listener.accept().await?;
            let mut rules = self.rules.lock();
            if !rules.refusing {
                let link = Arc::new(Link::default());
                rules.links.retain(|link| link.strong_count() > 0);
                rules.links.push(Arc::downgrade(&link));
                tokio::spawn(self.clone().serve(link, client, upstream));
            }
        }
    }

    async fn serve(self: Arc<Self>, link: Arc<Link>, mut client: TcpStream, upstream: u16) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            ended = self.forward(&link, Direction::Request, from_client, to_server) => ended,
            ended = self.forward(&link, Direction::Reply, from_server, to_client) => ended,
            () = link.cut.notified() => Ok(()),
        }
    }

    async fn forward(
        &self,
        link: &Link,
        direction: Direction,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        let mut stalled = self.stalled.subscribe();
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let delay = self.rules.lock().delay;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            stalled.wait_for(|stalled| !stalled).await.map_err(io::Error::other)?;
            if link.state.lock().blackholed {
                return std::future::pending().await;
            }
            if length == 0 || !self.lets_through(link, direction, &buffer[..length]) {
                return Ok(());
            }
            to.write_all(&buffer[..length]).await?;
        }
    }

    fn lets_through(&self, link: &Link, direction: Direction, chunk: &[u8]) -> bool {
        let mut rules = self.rules.lock();
        let mut state = link.state.lock();
        if rules.trap.take_if(|(watched, text)| *watched == direction && contains(chunk, text)).is_some() {
            state.loses_next_reply = true;
        }
        if direction == Direction::Request && state.first_requests.len() < REMEMBERED_BYTES {
            state.first_requests.extend(chunk);
        }
        let is_dropped = direction == Direction::Reply && state.loses_next_reply;
        rules.dropped_replies += usize::from(is_dropped);
        !is_dropped
    }
}

fn contains(bytes: &[u8], text: &[u8]) -> bool {
    text.is_empty() || bytes.windows(text.len()).any(|window| window == text)
}

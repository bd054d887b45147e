//! Reads payloads from standard input, one a line, while the batch before them is being stored.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, anyhow, bail};
use tidemill_queue_db::Json;
use tokio::sync::mpsc;

const BATCH_PAYLOADS: usize = 1000;
const BATCH_BYTES: u64 = 1 << 20;
const BATCHES_AHEAD: usize = 4;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// Room on a line for a byte order mark, padding and its ending.
const LINE_SLACK: u64 = 1024;

/// The payloads of consecutive lines.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) payloads: Vec<Json>,
    /// The number of the last line that it covers.
    pub(super) last_line: u64,
    pub(super) bytes: u64,
    /// What is wrong with the line after that. Nothing follows such a batch.
    pub(super) fault: Option<anyhow::Error>,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.payloads.len() >= BATCH_PAYLOADS || self.bytes >= BATCH_BYTES
    }

    pub(super) fn append(&mut self, next: Self) {
        self.payloads.extend(next.payloads);
        (self.last_line, self.bytes, self.fault) = (next.last_line, self.bytes + next.bytes, next.fault);
    }
}

pub(super) struct Input(mpsc::Receiver<Batch>);

impl Input {
    pub(super) fn read(max_payload_bytes: usize) -> Self {
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        std::thread::spawn(move || {
            let reader = BufReader::with_capacity(BATCH_BYTES as usize, io::stdin());
            let mut lines = Lines { reader, line: Vec::new(), count: 0, max_payload_bytes };
            while let Some(batch) = lines.next_batch() {
                let is_last = batch.fault.is_some();
                if sender.blocking_send(batch).is_err() || is_last {
                    break;
                }
            }
        });
        Self(receiver)
    }

    /// Waits for input, and returns all that has arrived, up to the size of a batch.
    pub(super) async fn next(&mut self) -> Option<Batch> {
        let mut batch = self.0.recv().await?;
        while !batch.is_full()
            && let Ok(more) = self.0.try_recv()
        {
            batch.append(more);
        }
        Some(batch)
    }
}

struct Lines {
    reader: BufReader<io::Stdin>,
    line: Vec<u8>,
    count: u64,
    max_payload_bytes: usize,
}

impl Lines {
    fn next_batch(&mut self) -> Option<Batch> {
        let mut batch = Batch { last_line: self.count, ..Batch::default() };
        loop {
            match self.read_line() {
                Ok(_) if self.line.is_empty() => return (batch.bytes > 0).then_some(batch),
                Ok(payload) => batch.payloads.extend(payload),
                Err(fault) => {
                    batch.fault = Some(fault.context(format!("line {}", self.count + 1)));
                    return Some(batch);
                }
            }
            self.count += 1;
            (batch.last_line, batch.bytes) = (self.count, batch.bytes + self.line.len() as u64);
            // The next read may block, and a slow writer's lines must not wait for it.
            if batch.is_full() || !self.reader.buffer().contains(&b'\n') {
                return Some(batch);
            }
        }
    }

    /// The payload on the next line, unless that is blank.
    fn read_line(&mut self) -> Result<Option<Json>> {
        let limit = self.max_payload_bytes;
        let too_large = || anyhow!("the payload is over the limit of {limit} bytes");
        let longest_line = limit as u64 + LINE_SLACK;
        self.line.clear();
        if (&mut self.reader).take(longest_line).read_until(b'\n', &mut self.line)? as u64 == longest_line {
            return Err(too_large());
        }
        let Ok(text) = str::from_utf8(&self.line) else { bail!("it is not UTF-8") };
        let text = text.trim_start_matches(BYTE_ORDER_MARK).trim_ascii_end();
        if text.is_empty() {
            return Ok(None);
        }
        let payload: Json = serde_json::from_str(text).map_err(|error| {
            anyhow!("invalid JSON: {}", error.to_string().replace(" at line 1 column ", " at column "))
        })?;
        if payload.as_str().len() > limit { Err(too_large()) } else { Ok(Some(payload)) }
    }
}

//! Reads a program's output line by line, in bounded memory and with a bounded log.

use std::collections::VecDeque;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Longer lines are logged in pieces.
const LONGEST_LINE: u64 = 8192;
const MOST_LOGGED_LINES: usize = 10_000;
const MOST_LOGGED_BYTES: usize = 1 << 20;
const TAIL_BYTES: usize = 2048;

/// The last bytes of a stream.
#[derive(Default)]
pub(super) struct Tail(VecDeque<u8>);

impl Tail {
    fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(TAIL_BYTES));
    }

    pub(super) fn into_text(self) -> String {
        String::from_utf8_lossy(&Vec::from(self.0)).trim().to_owned()
    }
}

/// Reads to the end, so that the program never blocks on a full pipe.
pub(super) async fn follow(stream: Option<impl AsyncRead + Unpin>, tail: &mut Tail, log: impl Fn(&str)) {
    let Some(stream) = stream else { return };
    let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
    let (mut lines, mut bytes) = (0, 0);
    while let Ok(1..) = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        tail.push(&line);
        (lines, bytes) = (lines + 1, bytes + line.len());
        if lines > MOST_LOGGED_LINES || bytes > MOST_LOGGED_BYTES {
            log("(the rest of this stream is over the limit for one attempt, and is not logged)");
            break;
        }
        log(String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
    while let Ok(rest @ [_, ..]) = reader.fill_buf().await {
        tail.push(rest);
        let read = rest.len();
        reader.consume(read);
    }
}

//! Standard output, which may be a person's terminal or a pipe that closes.

use std::io::{self, IsTerminal, Write};

/// On a terminal it spells out control characters as JSON would, so that scraped text stays text.
pub(super) struct Stdout {
    is_terminal: bool,
    /// Whether the last byte was 0xC2, which is held back since it starts the C1 controls in UTF-8.
    holds_c2: bool,
    /// Whether its reader has closed it.
    pub(super) is_gone: bool,
}

impl Stdout {
    pub(super) fn new() -> Self {
        Self { is_terminal: io::stdout().is_terminal(), holds_c2: false, is_gone: false }
    }

    fn spelled_out(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut safe = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            let after_c2 = std::mem::replace(&mut self.holds_c2, byte == 0xc2);
            let is_c1 = after_c2 && (0x80..0xa0).contains(&byte);
            safe.extend((after_c2 && !is_c1).then_some(0xc2));
            if is_c1 || byte.is_ascii_control() && !b"\t\n\r".contains(&byte) {
                safe.extend(format!("\\u{byte:04x}").bytes());
            } else if !self.holds_c2 {
                safe.push(byte);
            }
        }
        safe
    }

    fn noting<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_gone |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = match self.is_terminal {
            true => io::stdout().write_all(&self.spelled_out(bytes)).map(|()| bytes.len()),
            false => io::stdout().write(bytes),
        };
        self.noting(result)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.noting(io::stdout().flush())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_are_spelled_out_wherever_a_write_ends() {
        let text = "£\u{1b}[2J\u{9b}é\u{7f}\t\r\n".as_bytes();
        for size in 1..text.len() {
            let mut out = super::Stdout::new();
            let safe: Vec<u8> = text.chunks(size).flat_map(|chunk| out.spelled_out(chunk)).collect();
            assert_eq!(safe, "£\\u001b[2J\\u009bé\\u007f\t\r\n".as_bytes());
        }
    }
}

//! Reading and rewriting one server-sent event.

use serde_json::Value;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The bytes of one event, as the framer cut them.
#[derive(Clone, Copy)]
pub struct ServerEvent<'a>(pub &'a [u8]);

impl<'a> ServerEvent<'a> {
    pub fn is_named(self, name: &str) -> bool {
        self.lines().filter_map(|line| value_of("event", line)).last() == Some(name.as_bytes())
    }

    pub fn data(self) -> Vec<u8> {
        self.lines().filter_map(|line| value_of("data", line)).collect::<Vec<_>>().join(&b'\n')
    }

    /// The event with other data, or none. Its id stays, so that the stream can still be resumed.
    pub fn with_data(self, data: Option<&Value>) -> Vec<u8> {
        let data = data.map(|data| format!("data: {data}"));
        let mut lines: Vec<&[u8]> = self.lines().filter(|line| value_of("data", line).is_none()).collect();
        lines.extend(data.as_ref().map(String::as_bytes));
        lines.push(b"\n");
        lines.join(&b'\n')
    }

    fn lines(self) -> impl Iterator<Item = &'a [u8]> {
        let bytes = self.0.strip_prefix(BYTE_ORDER_MARK).unwrap_or(self.0);
        bytes.split(|byte| matches!(byte, b'\r' | b'\n')).filter(|line| !line.is_empty())
    }
}

fn value_of<'a>(field: &str, line: &'a [u8]) -> Option<&'a [u8]> {
    match line.strip_prefix(field.as_bytes())? {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
        _ => None,
    }
}

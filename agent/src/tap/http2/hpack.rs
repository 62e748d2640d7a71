//! Decoding header blocks (RFC 7541) on a connection whose earlier blocks may not be known.
//!
//! An index counts from the table's newest entry, so each entry that the tap has seen inserted resolves, whatever came
//! before it. An index beyond those is unknown, and is never guessed. Libraries take that for an error, and decode every
//! field, where most blocks are only needed for what they insert.

use std::collections::VecDeque;

use bytes::Bytes;
use httlib_huffman::DecoderSpeed;

use crate::tap::{BodyError, CaptureError, HEAD_MAX, HEADERS_MAX, Header};

/// A table's size, unless a block says otherwise.
const DEFAULT_TABLE_SIZE: usize = 4096;
/// Of a larger table, only the newest entries are kept.
const TABLE_SIZE_MAX: usize = 64 << 10;
/// What an entry adds to a table's size, besides its name and its value.
const ENTRY_OVERHEAD: usize = 32;

/// Why a block gives no headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockError {
    /// It refers to an entry that the tap has not seen, or has not kept.
    Unknown,
    /// It decodes to more than [`HEAD_MAX`] bytes or [`HEADERS_MAX`] headers.
    TooLarge,
    Malformed,
}

impl From<BlockError> for CaptureError {
    fn from(error: BlockError) -> Self {
        match error {
            BlockError::Unknown => Self::UnknownHeaders,
            BlockError::TooLarge => Self::TooLarge,
            BlockError::Malformed => Self::Malformed,
        }
    }
}

impl From<BlockError> for BodyError {
    fn from(error: BlockError) -> Self {
        match error {
            BlockError::Unknown => Self::UnknownHeaders,
            BlockError::TooLarge => Self::TooLarge,
            BlockError::Malformed => Self::Malformed,
        }
    }
}

pub(super) struct Decoder {
    /// The newest first. There may be more than the sender has: it refers to none of those.
    entries: VecDeque<Entry>,
    /// No more than what the sender counts for these entries.
    size: usize,
    max_size: usize,
    /// The sender has made its table larger than [`TABLE_SIZE_MAX`], since the last [`Decoder::take_is_capped`].
    is_capped: bool,
    is_behind: bool,
}

struct Entry {
    /// `None` if it was taken from an unknown entry.
    name: Option<Bytes>,
    value: Value,
    size: usize,
}

/// An entry's value, which is decoded when it is first needed.
enum Value {
    Huffman(Box<[u8]>),
    Plain(Bytes),
}

/// A string as it is in a block.
#[derive(Clone, Copy)]
struct Literal<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

/// The headers of one block.
struct Output {
    is_wanted: bool,
    headers: Vec<Header>,
    len: usize,
    error: Option<BlockError>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { entries: VecDeque::new(), size: 0, max_size: DEFAULT_TABLE_SIZE, is_capped: false, is_behind: false }
    }
}

impl Decoder {
    /// Updates the table by a block. Gives its headers if they are wanted, and otherwise none.
    pub fn decode(&mut self, mut block: &[u8], is_wanted: bool) -> Result<Vec<Header>, BlockError> {
        let mut output = Output { is_wanted, headers: Vec::new(), len: 0, error: None };
        while !block.is_empty() {
            if self.read_field(&mut block, &mut output).is_none() {
                self.forget();
                return Err(BlockError::Malformed);
            }
        }
        self.is_behind = output.error == Some(BlockError::Unknown);
        output.error.map_or(Ok(output.headers), Err)
    }

    /// For when a block has been missed: what it has inserted has moved every entry.
    pub fn forget(&mut self) {
        self.entries = VecDeque::new();
        self.size = 0;
        self.is_behind = true;
    }

    /// Whether the latest block referred to what is not known, or some have been missed since.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn take_is_capped(&mut self) -> bool {
        std::mem::take(&mut self.is_capped)
    }

    /// An estimate: an entry's size is a lower bound.
    pub fn memory(&self) -> usize {
        4 * self.size + self.entries.capacity() * size_of::<Entry>()
    }

    fn read_field(&mut self, block: &mut &[u8], output: &mut Output) -> Option<()> {
        match block.first()? {
            0x80.. => self.read_indexed(integer(block, 7)?, output),
            0x40.. => self.read_inserted(block, output),
            0x20.. => {
                let size = integer(block, 5)?;
                self.is_capped |= size > TABLE_SIZE_MAX;
                self.max_size = size.min(TABLE_SIZE_MAX);
                self.evict();
                Some(())
            }
            _ => self.read_not_inserted(block, output),
        }
    }

    fn read_indexed(&mut self, index: usize, output: &mut Output) -> Option<()> {
        match STATIC_TABLE.get(index.checked_sub(1)?) {
            Some((name, value)) => output.add(Some(name.as_bytes()), || Some(Bytes::from_static(value.as_bytes()))),
            None => match self.entries.get_mut(index - 1 - STATIC_TABLE.len()) {
                Some(Entry { name, value, .. }) => output.add(name.as_deref(), || value.plain()),
                None => output.add(None, || None),
            },
        }
    }

    fn read_inserted(&mut self, block: &mut &[u8], output: &mut Output) -> Option<()> {
        let name = match integer(block, 6)? {
            0 => Some(Literal::read(block)?.plain()?),
            index => self.name(index),
        };
        let literal = Literal::read(block)?;
        let mut value =
            if literal.is_huffman { Value::Huffman(literal.bytes.into()) } else { Value::Plain(literal.plain()?) };
        output.add(name.as_deref(), || value.plain())?;

        let size = name.as_ref().map_or(0, Bytes::len) + literal.least_len() + ENTRY_OVERHEAD;
        self.size += size;
        self.entries.push_front(Entry { name, value, size });
        self.evict();
        Some(())
    }

    fn read_not_inserted(&self, block: &mut &[u8], output: &mut Output) -> Option<()> {
        let name = match integer(block, 4)? {
            0 => {
                let literal = Literal::read(block)?;
                Some(if output.is_wanted { literal.plain()? } else { Bytes::new() })
            }
            index => self.name(index),
        };
        let literal = Literal::read(block)?;
        output.add(name.as_deref(), || literal.plain())
    }

    /// `index` is not zero.
    fn name(&self, index: usize) -> Option<Bytes> {
        match STATIC_TABLE.get(index - 1) {
            Some((name, _)) => Some(Bytes::from_static(name.as_bytes())),
            None => self.entries.get(index - 1 - STATIC_TABLE.len())?.name.clone(),
        }
    }

    fn evict(&mut self) {
        while self.size > self.max_size
            && let Some(oldest) = self.entries.pop_back()
        {
            self.size -= oldest.size;
        }
    }
}

impl Output {
    /// A `name` of `None` is unknown. Fails if the value is needed and cannot be decoded.
    fn add(&mut self, name: Option<&[u8]>, value: impl FnOnce() -> Option<Bytes>) -> Option<()> {
        match name {
            None => self.fail(BlockError::Unknown),
            Some(name) if self.is_wanted => {
                let value = value()?;
                self.len += name.len() + value.len();
                if self.len > HEAD_MAX || self.headers.len() == HEADERS_MAX {
                    self.fail(BlockError::TooLarge);
                } else {
                    self.headers.push((String::from_utf8_lossy(name).into(), value));
                }
            }
            Some(_) => {}
        }
        Some(())
    }

    fn fail(&mut self, error: BlockError) {
        self.is_wanted = false;
        self.error = Some(error);
    }
}

impl Value {
    /// The result is kept, so that a byte that refers to a long value costs no more than one that refers to a short one.
    fn plain(&mut self) -> Option<Bytes> {
        let plain = match self {
            Self::Plain(bytes) => return Some(bytes.clone()),
            Self::Huffman(bytes) => Literal { bytes, is_huffman: true }.plain()?,
        };
        *self = Self::Plain(plain.clone());
        Some(plain)
    }
}

impl<'a> Literal<'a> {
    fn read(block: &mut &'a [u8]) -> Option<Self> {
        let is_huffman = block.first()? & 0x80 != 0;
        let len = integer(block, 7)?;
        Some(Self { bytes: block.split_off(..len)?, is_huffman })
    }

    fn plain(self) -> Option<Bytes> {
        if !self.is_huffman {
            return Some(Bytes::copy_from_slice(self.bytes));
        }
        let mut plain = Vec::with_capacity(self.bytes.len() * 8 / 5);
        httlib_huffman::decode(self.bytes, &mut plain, DecoderSpeed::FiveBits).ok()?;
        Some(plain.into())
    }

    /// No more than its decoded length. Huffman's longest code has 30 bits.
    fn least_len(self) -> usize {
        if self.is_huffman { self.bytes.len() * 8 / 30 } else { self.bytes.len() }
    }
}

/// Reads an integer that starts in the low `bits` of a byte.
fn integer(block: &mut &[u8], bits: u8) -> Option<usize> {
    let all_ones = (1 << bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & all_ones;
    if value < all_ones {
        return Some(value);
    }
    for shift in [0, 7, 14, 21, 28] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// RFC 7541's entries 1 to 61.
#[rustfmt::skip]
const STATIC_TABLE: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"), (":path", "/index.html"),
    (":scheme", "http"), (":scheme", "https"), (":status", "200"), (":status", "204"), (":status", "206"),
    (":status", "304"), (":status", "400"), (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""), ("accept", ""),
    ("access-control-allow-origin", ""), ("age", ""), ("allow", ""), ("authorization", ""), ("cache-control", ""),
    ("content-disposition", ""), ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""), ("date", ""), ("etag", ""),
    ("expect", ""), ("expires", ""), ("from", ""), ("host", ""), ("if-match", ""), ("if-modified-since", ""),
    ("if-none-match", ""), ("if-range", ""), ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""),
    ("location", ""), ("max-forwards", ""), ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""),
    ("referer", ""), ("refresh", ""), ("retry-after", ""), ("server", ""), ("set-cookie", ""),
    ("strict-transport-security", ""), ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""), ("via", ""),
    ("www-authenticate", ""),
];

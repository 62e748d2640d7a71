//! The PROXY protocol header that some load balancers put before a request. Its contents are skipped.

const V1_START: &[u8; 6] = b"PROXY ";
/// The longest version 1 header, by the specification.
const V1_MAX: usize = 107;
const V2_START: &[u8; 12] = b"\r\n\r\n\0\r\nQUIT\n";
/// The length of a version 2 header before its addresses.
const V2_FIXED: usize = 16;

/// What stands at the start of a connection's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// Not a PROXY header.
    Absent,
    /// Too few bytes to tell, or an unfinished header.
    Partial,
    /// A header of this many bytes.
    Whole(usize),
}

impl Header {
    /// The header's length, if it is whole.
    #[inline(always)]
    pub fn whole(self) -> Option<usize> {
        if let Self::Whole(len) = self { Some(len) } else { None }
    }
}

/// Looks for a PROXY header of either version at the start of `bytes`.
#[inline(always)]
pub fn header(bytes: &[u8]) -> Header {
    if could_start_with(bytes, V1_START) {
        version_1(bytes)
    } else if could_start_with(bytes, V2_START) {
        version_2(bytes)
    } else {
        Header::Absent
    }
}

#[inline(always)]
fn could_start_with<const N: usize>(bytes: &[u8], start: &[u8; N]) -> bool {
    (0..N).all(|at| bytes.get(at).is_none_or(|byte| *byte == start[at]))
}

#[inline(always)]
fn version_1(bytes: &[u8]) -> Header {
    for at in V1_START.len()..V1_MAX {
        match bytes.get(at) {
            None => return Header::Partial,
            Some(b'\n') => return Header::Whole(at + 1),
            Some(_) => {}
        }
    }
    Header::Absent
}

#[inline(always)]
fn version_2(bytes: &[u8]) -> Header {
    let Some(&[.., command, _family, high, low]) = bytes.first_chunk::<V2_FIXED>() else {
        return Header::Partial;
    };
    let len = V2_FIXED + usize::from(u16::from_be_bytes([high, low]));
    match command {
        // Version 2, with the command LOCAL or PROXY.
        0x20 | 0x21 if len <= bytes.len() => Header::Whole(len),
        0x20 | 0x21 => Header::Partial,
        _ => Header::Absent,
    }
}

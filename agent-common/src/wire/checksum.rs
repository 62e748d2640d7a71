//! The Internet checksum (RFC 1071). Words are summed as they lie in memory, so no byte is ever swapped.

/// A running ones' complement sum.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum(u64);

impl Sum {
    #[inline(always)]
    #[must_use]
    pub fn word(self, word: u32) -> Self {
        Self(self.0 + u64::from(word))
    }

    #[inline(always)]
    #[must_use]
    pub fn words<const N: usize>(self, words: [u32; N]) -> Self {
        words.into_iter().fold(self, Self::word)
    }

    /// Sums bytes that start at an even offset.
    pub fn of(bytes: &[u8]) -> Self {
        let pair = |pair: &[u8]| u16::from_ne_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
        bytes.chunks(2).map(pair).map(u32::from).fold(Self::default(), Self::word)
    }

    /// The sum in 16 bits, with every carry added back in.
    #[inline(always)]
    pub fn fold(self) -> u16 {
        let sum = (self.0 & 0xffff_ffff) + (self.0 >> 32);
        let sum = (sum & 0xffff) + (sum >> 16);
        let sum = (sum & 0xffff) + (sum >> 16);
        ((sum & 0xffff) + (sum >> 16)) as u16
    }

    /// The value for a checksum field.
    #[inline(always)]
    pub fn finish(self) -> u16 {
        !self.fold()
    }
}

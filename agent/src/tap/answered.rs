//! An exchange whose response has begun, and that waits for the rest of the response or of the request.

use nodepulse_common::sample::{Kind, RESPONSE_WIRE_MAX, Record};

use super::{
    BodyError, CaptureError, CapturedRequest, CapturedResponse, Exchange, ResponseReader,
    http1::{self, Leftover},
    pending::{Allowance, Pending},
};

/// A request is read again at each acknowledgement, so a client that sends it byte by byte is given up on.
const ACKNOWLEDGEMENTS_MAX: u32 = 64;

pub(super) struct Answered<C> {
    pending: Pending<C>,
    request: Request,
    /// `None` if nobody has asked for it.
    response: Option<Response>,
}

pub(super) enum Request {
    Read(Result<CapturedRequest, CaptureError>),
    /// The pod has responded to a part of it.
    Unfinished {
        /// What its bytes begin with.
        earlier: Option<Leftover>,
        acknowledgements: u32,
    },
}

enum Response {
    Read(Result<CapturedResponse, BodyError>),
    Unfinished { reader: ResponseReader, first_seq: u32, bytes_read: u32 },
}

impl<C> Answered<C> {
    /// `record` is that of the response's start.
    pub fn new(pending: Pending<C>, request: Request, record: &Record) -> Self {
        let response = (record.sequel & Record::SENDS_RESPONSE != 0).then(|| {
            let answers_head = matches!(&request, Request::Read(Ok(request)) if request.method == "HEAD");
            let reader = ResponseReader::new(answers_head);
            Response::Unfinished { reader, first_seq: record.response_seq, bytes_read: 0 }
        });
        Self { pending, request, response }
    }

    pub fn is_done(&self) -> bool {
        match self.request {
            Request::Read(Ok(_)) => !matches!(self.response, Some(Response::Unfinished { .. })),
            Request::Read(Err(_)) => true,
            Request::Unfinished { .. } => false,
        }
    }

    /// Takes a later record of the connection. If that completes the request, gives the sequence number of its end.
    pub fn add(&mut self, record: &Record, data: &[u8], allowance: &Allowance) -> Option<u32> {
        match record.sample.kind {
            Kind::DATA | Kind::LATE_DATA if matches!(self.request, Request::Unfinished { .. }) => {
                if let Err(error) = self.pending.add_data(record, data, allowance) {
                    self.request = Request::Read(Err(error));
                }
            }
            Kind::ACKNOWLEDGED => return self.read_request_again(record.sample.seq, allowance.body_max),
            Kind::RESPONSE_DATA => match allowance.budget.reserve(data.len()) {
                Some(memory) => {
                    self.pending.memory.merge(memory);
                    self.add_response_data(record.sample.seq, data);
                }
                None => self.advance_response(|_| Err(BodyError::MemoryFull)),
            },
            Kind::RESPONSE_LOST => self.advance_response(|_| Err(BodyError::LostSegment)),
            // The pod may still read the rest of the request.
            Kind::POD_CLOSED => self.advance_response(ResponseReader::close),
            _ => {}
        }
        None
    }

    fn read_request_again(&mut self, ack: u32, body_max: usize) -> Option<u32> {
        let Request::Unfinished { earlier, acknowledgements } = &mut self.request else { return None };
        *acknowledgements += 1;
        let acknowledged = self.pending.segments.acknowledged(ack);
        match acknowledged.and_then(|(seq, bytes)| http1::read_late(&bytes, seq, *earlier, body_max)) {
            Some(Ok((request, end))) => {
                self.request = Request::Read(Ok(request));
                return Some(end);
            }
            Some(Err(error)) => self.request = Request::Read(Err(error)),
            None if *acknowledgements < ACKNOWLEDGEMENTS_MAX => {}
            None => self.request = Request::Read(Err(CaptureError::AnsweredEarly)),
        }
        None
    }

    /// A pod sends each byte in order, and may then send it again.
    fn add_response_data(&mut self, seq: u32, data: &[u8]) {
        let Some(Response::Unfinished { first_seq, bytes_read, .. }) = &mut self.response else { return };
        let Ok(repeated) = usize::try_from(first_seq.wrapping_add(*bytes_read).wrapping_sub(seq) as i32) else {
            return self.advance_response(|_| Err(BodyError::LostSegment));
        };
        let mut new = data.get(repeated..).unwrap_or_default();
        *bytes_read += new.len() as u32;
        let is_at_limit = *bytes_read >= RESPONSE_WIRE_MAX;
        self.advance_response(|reader| {
            while !new.is_empty() && !reader.is_complete() {
                reader.read(&mut new)?;
            }
            reader.check_body_can_be_kept()?;
            if is_at_limit && !reader.is_complete() { Err(BodyError::TooLarge) } else { Ok(()) }
        });
    }

    fn advance_response(&mut self, step: impl FnOnce(&mut ResponseReader) -> Result<(), BodyError>) {
        let Some(Response::Unfinished { reader, .. }) = &mut self.response else { return };
        if let Some(result) = step(reader).map(|()| reader.take()).transpose() {
            self.response = Some(Response::Read(result));
        }
    }

    /// Ends the exchange as it is. `otherwise` is what is said of a response that is unfinished.
    pub fn into_exchange(self, otherwise: BodyError) -> (C, Exchange) {
        let request = match self.request {
            Request::Read(request) => request,
            Request::Unfinished { .. } => Err(CaptureError::AnsweredEarly),
        };
        let response = self.response.filter(|_| request.is_ok()).map(|response| match response {
            Response::Read(response) => response,
            Response::Unfinished { .. } => Err(otherwise),
        });
        self.pending.into_exchange(request, response)
    }
}

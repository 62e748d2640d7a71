//! Putting a stream's response together. The tap does so for production's, and the mirror for a shadow's.

use crate::tap::{
    BODY_MAX, BodyError, CapturedResponse, ResponseStatus, grpc,
    response::{self, ResponseHead},
};

pub(crate) struct ResponseParts {
    /// Whether the request is a gRPC call, whose status comes at the end.
    is_grpc: bool,
    head: Option<ResponseHead>,
    grpc_status: Option<u8>,
    /// `None` if it is not wanted.
    body: Option<Result<Vec<u8>, BodyError>>,
    /// `None` while more may come.
    end: Option<Result<(), BodyError>>,
}

impl ResponseParts {
    pub fn new(is_grpc: bool, keeps_body: bool) -> Self {
        Self { is_grpc, head: None, grpc_status: None, body: keeps_body.then(|| Ok(Vec::new())), end: None }
    }

    /// Takes the final response's head, given a way to look up the value of a header.
    pub fn add_head<'a>(&mut self, status: u16, value: impl Fn(&str) -> Option<&'a [u8]>) {
        let text = |name| String::from_utf8_lossy(value(name).unwrap_or_default()).to_ascii_lowercase();
        let mut media_type = response::media_type(&text("content-type"));
        if media_type == "application/grpc+proto" {
            media_type = grpc::MEDIA_TYPE.into();
        }
        if media_type == response::EVENT_STREAM {
            self.drop_body(BodyError::Stream);
        }
        let encodings =
            text(if grpc::is_media_type(media_type.as_bytes()) { "grpc-encoding" } else { "content-encoding" });
        self.head = Some(ResponseHead { status, keeps_alive: true, media_type, encodings });
        // A call that fails at once has its status in the head.
        self.add_trailers(value);
    }

    pub fn add_trailers<'a>(&mut self, value: impl Fn(&str) -> Option<&'a [u8]>) {
        self.grpc_status = value("grpc-status").map(grpc::parse_code).or(self.grpc_status);
    }

    pub fn add_data(&mut self, bytes: &[u8]) {
        match &mut self.body {
            Some(Ok(body)) if body.len() + bytes.len() <= BODY_MAX => body.extend(bytes),
            _ => self.drop_body(BodyError::TooLarge),
        }
    }

    /// Gives up on the body, and goes on for the status.
    pub fn drop_body(&mut self, why: BodyError) {
        if self.keeps_body() {
            self.body = Some(Err(why));
        }
    }

    /// Says that nothing more will come, and whether that is the proper end. Only the first call counts.
    pub fn end(&mut self, how: Result<(), BodyError>) {
        self.end.get_or_insert(how);
    }

    pub fn has_head(&self) -> bool {
        self.head.is_some()
    }

    pub fn keeps_body(&self) -> bool {
        matches!(self.body, Some(Ok(_)))
    }

    /// Whether all that is wanted has come, or never will.
    pub fn is_settled(&self) -> bool {
        self.end.is_some() || (self.has_head() && !self.is_grpc && !self.keeps_body())
    }

    /// The status, and the response if its body is wanted. One that has not ended is taken for a stream.
    pub fn finish(self) -> (Result<ResponseStatus, BodyError>, Option<Result<CapturedResponse, BodyError>>) {
        let end = self.end.unwrap_or(Err(BodyError::Stream));
        let missing = end.err().unwrap_or(BodyError::Malformed);
        let status = match (self.grpc_status, &self.head) {
            (Some(code), _) if self.is_grpc => Ok(ResponseStatus::Grpc(code)),
            (_, Some(head)) if !self.is_grpc || head.status != 200 => Ok(ResponseStatus::Http(head.status)),
            _ => Err(missing),
        };
        let whole = |body: Result<_, _>| Ok(CapturedResponse { body: body?, head: end.and(self.head.ok_or(missing))? });
        (status, self.body.map(whole))
    }
}

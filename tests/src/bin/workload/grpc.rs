//! The service `lab.Echo`, served by tonic. Its messages are protobuf's `BytesValue`.

use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::Full;
use hyper::{Request, Response, body::Bytes};
use tonic::{Status, Streaming, body::Body, server::Grpc};
use tonic_prost::ProstCodec;

/// Answers with the length of the call's messages: three times for `Watch`, and otherwise once. `Forever` then never
/// ends, and `Missing` fails.
pub async fn respond(request: Request<Full<Bytes>>) -> Response<Body> {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    let handler = tower::service_fn(move |call: tonic::Request<Streaming<Vec<u8>>>| {
        let method = method.clone();
        async move {
            let len = call.into_inner().try_fold(0, async |len, message| Ok(len + message.len())).await?;
            let replies = stream::repeat(len.to_string().into_bytes()).map(Ok);
            Ok(tonic::Response::new(match &*method {
                "Missing" => return Err(Status::not_found("no such thing")),
                "Watch" => replies.take(3).boxed(),
                "Forever" => replies.take(1).chain(stream::pending()).boxed(),
                _ => replies.take(1).boxed(),
            }))
        }
    });
    let mut server = Grpc::new(ProstCodec::<Vec<u8>, Vec<u8>>::default()).max_decoding_message_size(usize::MAX);
    server.streaming(handler, request).await
}

//! The client for `s3://` locations. Credentials, region and endpoint come from the `AWS_*` variables.

#[cfg(feature = "s3")]
mod transport;

use floodmark_base::Result;
use object_store::ObjectStore;
use object_store::path::Path;

use super::retry::Fault;

#[cfg(feature = "s3")]
pub(super) fn open(url: &str) -> Result<(Box<dyn ObjectStore>, Path)> {
    use floodmark_base::{bail, error};
    use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
    use object_store::{ClientConfigKey, RetryConfig};

    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    if bucket.is_empty() || bucket.contains([':', '@']) {
        // The URL is left out, as it may hold a password.
        bail!(Invalid, "an S3 location reads s3://BUCKET/PREFIX; credentials come from the AWS_* variables");
    }
    let prefix = Path::parse(prefix).map_err(|cause| error!(Invalid, "{url}: {cause}"))?;

    // This fails only if the program has chosen a provider already, and that one serves as well.
    #[expect(deprecated, reason = "the post-quantum provider would add a large C library to every build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(transport::Connector)
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
    let endpoint =
        builder.get_config_value(&Key::S3Endpoint).or_else(|| builder.get_config_value(&Key::Endpoint));
    if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        // A file is one request, and over a slow line a large one outlasts the default of 30 s.
        builder = builder.with_config(Key::Client(ClientConfigKey::Timeout), "10m");
    }
    let client = builder.build().map_err(|cause| error!(Invalid, "cannot use {url}: {cause}"))?;
    Ok((Box::new(client), prefix))
}

/// What is wrong, if a request failed in a way that may pass.
#[cfg(feature = "s3")]
pub(super) fn fault_in(error: &object_store::Error) -> Option<Fault> {
    use object_store::client::{HttpError, HttpErrorKind};

    let causes = || super::location::causes(error);
    let kind = causes().find_map(|cause| cause.downcast_ref::<HttpError>())?.kind();
    Some(Fault {
        reason: causes().last()?.to_string(),
        // Connecting has a time limit too.
        was_connected: !matches!(kind, HttpErrorKind::Connect | HttpErrorKind::Timeout),
    })
}

#[cfg(not(feature = "s3"))]
pub(super) fn fault_in(_error: &object_store::Error) -> Option<Fault> {
    None
}

#[cfg(not(feature = "s3"))]
pub(super) fn open(_url: &str) -> Result<(Box<dyn ObjectStore>, Path)> {
    floodmark_base::bail!(
        Unsupported,
        "this build of floodmark has no checkpoints in S3; it needs the feature `s3`"
    )
}

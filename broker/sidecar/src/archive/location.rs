//! Where an archive is, and the keys that open it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{CredentialProvider, ObjectStore, RetryConfig};

use super::transport::Transport;
use crate::{Error, Result};

/// `s3://BUCKET/PREFIX`, or a folder.
#[derive(Clone, Debug)]
pub struct Location {
    pub url: String,
    /// For a store other than Amazon's.
    pub endpoint: Option<String>,
    pub region: String,
    /// Certificates to trust beside the public ones.
    pub ca_file: Option<PathBuf>,
    pub keys: Keys,
}

/// Where `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and any `AWS_SESSION_TOKEN` come from.
///
/// These are the only sources, so no request ever goes to a cloud's metadata address.
#[derive(Clone, Debug)]
pub enum Keys {
    Environment,
    /// Files of those names, which are read for each request so that they can change.
    Folder(PathBuf),
}

impl Keys {
    /// The `ca.crt` beside the keys, so that one Secret holds all that opens a store.
    fn ca_file(&self) -> Option<PathBuf> {
        match self {
            Self::Environment => None,
            Self::Folder(folder) => Some(folder.join("ca.crt")).filter(|file| file.exists()),
        }
    }

    async fn find(&self, name: &str) -> Result<Option<String>, String> {
        let Self::Folder(folder) = self else {
            return Ok(std::env::var(name).ok());
        };
        match tokio::fs::read_to_string(folder.join(name)).await {
            Ok(value) => Ok(Some(value.trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(format!(
                "cannot read {name} in {}: {error}",
                folder.display()
            )),
        }
    }

    async fn read(&self) -> Result<AwsCredential, String> {
        let need = async |name| {
            let value = self.find(name).await?;
            // A request's signer panics on what a header can't hold.
            let is_plain = |value: &String| value.bytes().all(|byte| byte.is_ascii_graphic());
            match value {
                Some(value) if !is_plain(&value) => Err(format!("{name} is not printable ASCII")),
                value => Ok(value),
            }
        };
        let missing = "give the store's keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
        Ok(AwsCredential {
            key_id: need("AWS_ACCESS_KEY_ID").await?.ok_or(missing)?,
            secret_key: need("AWS_SECRET_ACCESS_KEY").await?.ok_or(missing)?,
            token: need("AWS_SESSION_TOKEN").await?,
        })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.read().await.map(Arc::new);
        keys.map_err(|cause| object_store::Error::Generic {
            store: "S3",
            source: cause.into(),
        })
    }
}

impl Location {
    pub(super) fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let invalid =
            |cause: &dyn std::fmt::Display| Error::Location(format!("{:?}: {cause}", self.url));
        match self.url.split_once("://") {
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let prefix =
                    object_store::path::Path::parse(prefix).map_err(|cause| invalid(&cause))?;
                Ok(Arc::new(PrefixStore::new(self.bucket(bucket)?, prefix)))
            }
            Some(("file", path)) => folder(path.as_ref()).map_err(|cause| invalid(&cause)),
            None => folder(self.url.as_ref()).map_err(|cause| invalid(&cause)),
            Some(_) => Err(invalid(&"an archive is s3://BUCKET/PREFIX, or a folder")),
        }
    }

    fn bucket(&self, name: &str) -> Result<impl ObjectStore> {
        let is_name = |text: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        if let Some(bad) = [name, &self.region].into_iter().find(|text| !is_name(text)) {
            return Err(Error::Location(format!(
                "{bad:?} is not a bucket's or a region's name"
            )));
        }
        let retry = RetryConfig {
            retry_timeout: Duration::from_secs(60),
            ..RetryConfig::default()
        };
        let ca_file = self.ca_file.clone().or_else(|| self.keys.ca_file());
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(&self.region)
            .with_credentials(Arc::new(self.keys.clone()))
            .with_http_connector(Transport::new(ca_file.as_deref())?)
            .with_retry(retry);
        if let Some(endpoint) = &self.endpoint {
            let uri = endpoint.parse::<axum::http::Uri>();
            if !uri.is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https"))) {
                return Err(Error::Location(format!(
                    "{endpoint:?} is not an http or https URL"
                )));
            }
            builder = builder.with_endpoint(endpoint);
        }
        Ok(builder.build()?)
    }
}

fn folder(path: &Path) -> std::io::Result<Arc<dyn ObjectStore>> {
    // It is not created, so that a slip or a missing mount doesn't put a backup on the wrong disk.
    let store = LocalFileSystem::new_with_prefix(path.canonicalize()?)?;
    Ok(Arc::new(
        store.with_fsync(true).with_automatic_cleanup(true),
    ))
}

//! How to reach a container of Azure Data Lake Storage.

use frazil_core::{Error, Result};
use opendal::services::Azdls;

use crate::options::{Lookup, Properties};

/// With no credentials given, OpenDAL looks in the environment and asks for a managed identity.
pub fn service(authority: &str, properties: &Properties, hadoop: &Properties) -> Result<Azdls> {
    let (container, host) = authority.split_once('@').ok_or_else(|| {
        Error::config(format!("`{authority}` names no container")).hint("write CONTAINER@ACCOUNT.dfs.core.windows.net")
    })?;
    let account = host.split('.').next().unwrap_or(host);
    let for_account = |properties: &Properties, name: &str| {
        properties.text(&[&format!("{name}.{host}"), &format!("{name}.{account}"), name]).map(str::to_owned)
    };
    let setting = |ours: &str, theirs: &str| for_account(properties, ours).or_else(|| for_account(hadoop, theirs));

    let endpoint = for_account(properties, "adls.connection-string").unwrap_or_else(|| host.to_owned());
    if endpoint.contains(';') {
        return Err(Error::config("`adls.connection-string` takes the account's URL, as in Java")
            .hint("give the key as `adls.auth.shared-key.account.key`"));
    }
    let mut service = Azdls::default()
        .filesystem(container)
        .endpoint(&super::http::address(&endpoint, "https")?)
        .account_name(properties.text(&["adls.auth.shared-key.account.name"]).unwrap_or(account));
    if let Some(token) = setting("adls.sas-token", "fs.azure.sas.fixed.token") {
        service = service.sas_token(token.trim_start_matches('?'));
    } else if let Some(key) = setting("adls.auth.shared-key.account.key", "fs.azure.account.key") {
        service = service.account_key(&key);
    } else if let Some(secret) = setting("adls.client-secret", "fs.azure.account.oauth2.client.secret") {
        // Hadoop has no property for the tenant, which is the first name in the path of its token endpoint.
        let token_endpoint = for_account(hadoop, "fs.azure.account.oauth2.client.endpoint");
        let tenant =
            for_account(properties, "adls.tenant-id").or_else(|| Some(token_endpoint?.split('/').nth(3)?.to_owned()));
        let (Some(client), Some(tenant)) = (setting("adls.client-id", "fs.azure.account.oauth2.client.id"), tenant)
        else {
            return Err(Error::config("`adls.client-secret` needs `adls.client-id` and `adls.tenant-id`"));
        };
        service = service.client_id(&client).client_secret(&secret).tenant_id(&tenant);
    }
    Ok(service)
}

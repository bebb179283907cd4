//! The choice of credentials, region and endpoint by the AWS conventions, as a pure function.

use std::path::{Path, PathBuf};

use ini::{Ini, ParseOption};

/// It has no `Debug`, so that no message can show a key.
#[derive(PartialEq)]
pub(super) enum Credentials {
    Anonymous,
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    /// Those that a service hands out, as the variables that lead to it.
    Service(Vec<(&'static str, String)>),
    /// The only choice that asks the instance-metadata address.
    InstanceRole,
}

pub(super) struct Settings {
    pub credentials: Credentials,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

const WEB_IDENTITY: [&str; 2] = ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"];
const CONTAINER: [&[&str]; 2] = [
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
];
/// A profile with one of these gets its keys in a way that only AWS's own tools know.
const INDIRECT: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];

fn keys(get: impl Fn(&str) -> Option<String>, place: &str) -> Result<Option<Credentials>, String> {
    match (get("aws_access_key_id"), get("aws_secret_access_key")) {
        (Some(id), Some(secret)) => {
            let token = get("aws_session_token");
            // They go into headers, which a stray line break would end.
            let is_plain = [&id, &secret]
                .into_iter()
                .chain(&token)
                .all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
            if is_plain {
                Ok(Some(Credentials::Keys { id, secret, token }))
            } else {
                Err(format!("a key in {place} has a space or another character that no key has"))
            }
        }
        (None, None) => Ok(None),
        _ => Err(format!("{place} has only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")),
    }
}

/// `variable` reads the environment, and `file` a file if it is there.
pub(super) fn choose(
    variable: &dyn Fn(&str) -> Option<String>,
    file: &dyn Fn(&Path) -> Option<String>,
) -> Result<Settings, String> {
    let variable =
        |name: &str| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    let first = |names: &[&str]| names.iter().find_map(|name| variable(name));
    let is = |name: &str, value: &str| variable(name).is_some_and(|found| found.eq_ignore_ascii_case(value));
    let service = |names: &[&'static str]| {
        names
            .iter()
            .map(|&name| Some((name, variable(name)?)))
            .collect::<Option<_>>()
            .map(Credentials::Service)
    };

    let named = first(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
    let name = named.as_deref().unwrap_or("default");
    let section = |setting: &str, usual: &str, titles: &[&str]| {
        let path = variable(setting)
            .map(PathBuf::from)
            .or_else(|| Some(Path::new(&first(&["HOME", "USERPROFILE"])?).join(".aws").join(usual)));
        let Some((text, path)) = path.and_then(|path| Some((file(&path)?, path))) else { return Ok(None) };
        let options = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
        let parsed = Ini::load_from_str_opt(&text, options)
            .map_err(|error| format!("{} is malformed at line {}", path.display(), error.line))?;
        Ok::<_, String>(titles.iter().find_map(|title| parsed.section(Some(*title)).cloned()))
    };
    let sections = [
        section("AWS_SHARED_CREDENTIALS_FILE", "credentials", &[name])?,
        section("AWS_CONFIG_FILE", "config", &[&format!("profile {name}"), name])?,
    ];
    let profile = |key: &str| {
        sections
            .iter()
            .flatten()
            .flat_map(|section| section.iter())
            .find(|(found, _)| found.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.to_owned())
    };

    let endpoint = first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
        .or_else(|| profile("endpoint_url"));
    // A store that is not AWS's has no use for the machine's role.
    let asks_instance = is("AWS_EC2_METADATA_DISABLED", "false")
        || (endpoint.is_none() && !is("AWS_EC2_METADATA_DISABLED", "true"));
    let credentials = if is("AWS_SKIP_SIGNATURE", "true") {
        Credentials::Anonymous
    } else if let Some(found) =
        keys(|key| variable(&key.to_ascii_uppercase()), "the environment")?.or_else(|| service(&WEB_IDENTITY))
    {
        found
    } else if named.is_some() && sections.iter().all(Option::is_none) {
        return Err(format!(
            "the AWS profile '{name}' is in neither the credentials file nor the config file"
        ));
    } else if INDIRECT.iter().any(|key| profile(key).is_some()) {
        return Err(format!(
            "the AWS profile '{name}' assumes a role or signs in elsewhere; first run eval \"$(aws configure export-credentials --format env)\""
        ));
    } else if let Some(found) =
        keys(profile, &format!("the profile '{name}'"))?.or_else(|| CONTAINER.into_iter().find_map(service))
    {
        found
    } else if asks_instance {
        Credentials::InstanceRole
    } else {
        return Err("there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket".into());
    };
    Ok(Settings {
        credentials,
        region: first(&["AWS_REGION", "AWS_DEFAULT_REGION"]).or_else(|| profile("region")),
        endpoint,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREDENTIALS: &str = "[default]\naws_access_key_id = usual\naws_secret_access_key = a/b+c=\n\n[work]\naws_access_key_id=other\naws_secret_access_key=s\naws_session_token=t\n";
    const CONFIG: &str = "[profile work]\nregion = eu-north-1\nendpoint_url = http://127.0.0.1:9\n[profile sso]\nsso_session = x\n";

    /// For variables written `A=1 B=2`.
    fn with(variables: &str) -> Result<Settings, String> {
        let variable = |name: &str| {
            variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        let files = [("home/.aws/credentials", CREDENTIALS), ("home/.aws/config", CONFIG)];
        choose(&variable, &|path| {
            files.iter().find(|(name, _)| path == Path::new(name)).map(|(_, text)| (*text).into())
        })
    }

    fn given(id: &str, secret: &str, token: Option<&str>) -> Credentials {
        Credentials::Keys { id: id.into(), secret: secret.into(), token: token.map(Into::into) }
    }

    #[test]
    fn credentials_follow_the_usual_order() {
        let role = Credentials::Service(vec![(WEB_IDENTITY[0], "f".into()), (WEB_IDENTITY[1], "r".into())]);
        for (variables, expected) in [
            ("HOME=home AWS_ACCESS_KEY_ID=i AWS_SECRET_ACCESS_KEY=s AWS_PROFILE=work", given("i", "s", None)),
            ("HOME=home AWS_WEB_IDENTITY_TOKEN_FILE=f AWS_ROLE_ARN=r", role),
            (
                "HOME=home AWS_ACCESS_KEY_ID= AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/c",
                given("usual", "a/b+c=", None),
            ),
            (
                "AWS_SHARED_CREDENTIALS_FILE=home/.aws/credentials AWS_PROFILE=work",
                given("other", "s", Some("t")),
            ),
            (
                "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/c",
                Credentials::Service(vec![(CONTAINER[0][0], "/c".into())]),
            ),
            ("HOME=home AWS_SKIP_SIGNATURE=true", Credentials::Anonymous),
            ("HOME=elsewhere", Credentials::InstanceRole),
            ("AWS_ENDPOINT_URL=https://e AWS_EC2_METADATA_DISABLED=false", Credentials::InstanceRole),
        ] {
            assert!(with(variables).is_ok_and(|settings| settings.credentials == expected), "{variables}");
        }
    }

    #[test]
    fn nothing_else_falls_through_to_the_instance() {
        for (variables, saying) in [
            ("AWS_EC2_METADATA_DISABLED=TRUE", "no AWS credentials"),
            ("AWS_ENDPOINT_URL=http://127.0.0.1:9", "no AWS credentials"),
            ("AWS_SECRET_ACCESS_KEY=hidden", "only one"),
            ("AWS_ACCESS_KEY_ID=hid\nden AWS_SECRET_ACCESS_KEY=hidden", "character"),
            ("HOME=home AWS_PROFILE=absent", "'absent'"),
            ("HOME=home AWS_PROFILE=sso", "export-credentials"),
        ] {
            assert!(
                with(variables).is_err_and(|message| message.contains(saying) && !message.contains("hid")),
                "{variables}"
            );
        }
    }

    #[test]
    fn the_environment_overrides_the_profile() {
        let place = |variables: &str| {
            with(variables).map(|settings| (settings.region.unwrap(), settings.endpoint.unwrap()))
        };
        assert_eq!(
            place("HOME=home AWS_PROFILE=work"),
            Ok(("eu-north-1".into(), "http://127.0.0.1:9".into()))
        );
        let both =
            "HOME=home AWS_PROFILE=work AWS_DEFAULT_REGION=r AWS_ENDPOINT_URL=all AWS_ENDPOINT_URL_S3=s3";
        assert_eq!(place(both), Ok(("r".into(), "s3".into())));
    }
}

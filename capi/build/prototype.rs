//! The C prototypes of both tables, in which `T` stands for an element's type.

pub struct Prototype<'a> {
    /// It ends in a space or a star.
    pub result: &'a str,
    pub name: &'a str,
    pub params: Vec<&'a str>,
}

impl<'a> Prototype<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (start, params) = text.strip_suffix(')')?.split_once('(')?;
        let (result, name) = split(start);
        Some(Self {
            result,
            name,
            params: params.split(", ").filter(|one| *one != "void").collect(),
        })
    }
}

/// Splits a declaration into its type and its name, and drops a default value.
pub fn split(declaration: &str) -> (&str, &str) {
    let declaration = declaration.split_once(" = ").map_or(declaration, |(before, _)| before);
    declaration.split_at(declaration.rfind([' ', '*']).map_or(0, |at| at + 1))
}

/// `declaration` with `value` for a `T`, and `pointee` for a `T` behind a pointer.
pub fn typed(declaration: &str, value: &str, pointee: &str) -> String {
    declaration.replace("T *", &format!("{pointee} *")).replace("T ", &format!("{value} "))
}

/// A list of parameters as C wants it, which is never empty.
pub fn parameters<'a>(params: impl IntoIterator<Item = &'a str>) -> String {
    let params = params.into_iter().collect::<Vec<_>>().join(", ");
    if params.is_empty() { "void".into() } else { params }
}

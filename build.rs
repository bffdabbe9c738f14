//! Rebuilds the program when the built-in layer that it embeds changes.

fn main() {
    println!("cargo::rerun-if-changed=policies");
    println!("cargo::rerun-if-changed=certs");
}

//! The `sondera` program.

fn main() -> std::process::ExitCode {
    sondera::main()
}

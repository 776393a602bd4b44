fn main() {
    // They are embedded, and cargo cannot see that.
    println!("cargo::rerun-if-changed=files");
}

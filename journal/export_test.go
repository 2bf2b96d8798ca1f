package journal

// Linger is how far a healthy node may be behind the majority.
const Linger = linger

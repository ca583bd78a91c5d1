"""From a user's folder, a download or a synthesizer to manifests."""

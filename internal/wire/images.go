package wire

// PeerRoute upgrades a node's connection to one with the peer port of ?node=,
// through that node's tunnel. The two nodes' TLS runs through it end to end.
const PeerRoute = "/skerry/v1/peer"

// ImagesAnnotation holds a summary of the images that a Node shares.
const ImagesAnnotation = "skerry.internal/images"

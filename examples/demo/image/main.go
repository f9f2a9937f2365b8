// Image packs a static program into an image archive.
//
//	go run ./examples/demo/image PROGRAM TAG ARCHIVE
package main

import (
	"log"
	"os"

	"skerry/internal/ociimage"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: image PROGRAM TAG ARCHIVE")
	}
	program, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	image := ociimage.Spec{
		Files:      map[string]ociimage.File{"/app": {Data: program}},
		Entrypoint: []string{"/app"},
		User:       "65534:65534",
	}
	if err := image.WriteArchive(os.Args[3], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

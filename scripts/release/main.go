// Command release does what scripts/release.sh cannot do in shell, and writes
// the result to standard output.
package main

import (
	"errors"
	"fmt"
	"os"

	"skerry/internal/signing"
)

const usage = `usage: release keygen
       release public KEY
       release sign KEY FILE
       release sbom BINARY PAYLOAD-FOLDER [PROGRAM,...=PACKAGE-URL ...]`

func main() {
	out, err := run(os.Args[1:])
	if err == nil {
		_, err = os.Stdout.Write(out)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string) ([]byte, error) {
	switch {
	case len(args) == 1 && args[0] == "keygen":
		signer, err := signing.NewSigner()
		if err != nil {
			return nil, err
		}
		return signer.PEM(), nil
	case len(args) == 2 && args[0] == "public":
		signer, err := signing.LoadSigner(args[1])
		if err != nil {
			return nil, err
		}
		return signer.Public().PEM(), nil
	case len(args) == 3 && args[0] == "sign":
		return sign(args[1], args[2])
	case len(args) >= 3 && args[0] == "sbom":
		return sbom(args[1], args[2], args[3:])
	}
	return nil, errors.New(usage)
}

// sign stands in for OpenSSL, whose signature is another one each time.
func sign(key, file string) ([]byte, error) {
	signer, err := signing.LoadSigner(key)
	if err != nil {
		return nil, err
	}
	message, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return signer.Sign(message)
}

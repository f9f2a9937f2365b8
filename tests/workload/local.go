package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
)

func cat(args []string) error {
	data, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(data)
	return err
}

func write(args []string) error {
	return os.WriteFile(args[0], []byte(args[1]), 0o644)
}

func env(args []string) error {
	value, set := os.LookupEnv(args[0])
	if !set {
		return fmt.Errorf("%s is not set", args[0])
	}
	fmt.Println(value)
	return nil
}

func echo([]string) error {
	_, err := io.Copy(os.Stdout, os.Stdin)
	return err
}

func alloc(args []string) error {
	mib, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	// Only pages that were written count against a limit.
	filled := bytes.Repeat([]byte{1}, mib<<20)
	fmt.Println("filled", bytes.Count(filled, []byte{1}), "bytes")
	return nil
}

func exit(args []string) error {
	code, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	os.Exit(code)
	return nil
}

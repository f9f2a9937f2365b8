package config

import (
	"net/netip"
	"slices"

	"skerry/internal/health"
)

// shape is how many values a setting takes, and how they are separated.
type shape int

const (
	shapeOne       shape = iota
	shapeBool            // one value, which a flag may leave out
	shapeList            // many values, which commas also separate
	shapeArguments       // many values, which may hold commas
)

func (s shape) repeats() bool { return s == shapeList || s == shapeArguments }

// target parses a setting's values into a field.
type target struct {
	shape       shape
	placeholder string // stands for the value in help
	set         func(text string) error
}

// parser reads one value. Its errors name a fix and never repeat the value,
// which the loader adds unless it is secret.
type parser[T any] func(text string) (T, error)

func one[T any](field *T, placeholder string, parse parser[T]) target {
	return target{shapeOne, placeholder, func(text string) (err error) {
		*field, err = parse(text)
		return err
	}}
}

func boolean(field *bool) target {
	t := one(field, "bool", parseBool)
	t.shape = shapeBool
	return t
}

// list keeps the first of equal values.
func list[T comparable](field *[]T, placeholder string, parse parser[T]) target {
	return target{shapeList, placeholder, func(text string) error {
		item, err := parse(text)
		if err == nil && !slices.Contains(*field, item) {
			*field = append(*field, item)
		}
		return err
	}}
}

// arguments keeps repeats, because upstream lets the last one win.
func arguments(field *[]string) target {
	return target{shapeArguments, "flag=value", func(text string) error {
		argument, err := parseArgument(text)
		*field = append(*field, argument)
		return err
	}}
}

// ipv4OfList takes k3s's list of one address per family and keeps the IPv4 one.
func ipv4OfList(field *netip.Addr) target {
	return target{shapeList, "ip", func(text string) error {
		ip, err := parseIP(text)
		switch {
		case err != nil:
			return err
		case ip.Is4() && field.Is4() && ip != *field:
			return health.Problemf("keep one", "a second IPv4 address")
		case !field.Is4():
			*field = ip
		}
		return nil
	}}
}

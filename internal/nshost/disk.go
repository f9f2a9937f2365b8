package nshost

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/internal/health"
)

const (
	diskImage = "disk.img"
	diskDir   = "disk"
)

func (h *Host) formatDisk() error {
	if err := os.Mkdir(h.file(diskDir), 0o700); err != nil || h.DiskSize == 0 {
		return err
	}
	image := h.file(diskImage)
	if err := errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, h.DiskSize)); err != nil {
		return err
	}
	cmd := exec.Command(shell, "-c", `mkfs.ext4 -q -m 0 -b 4096 -E lazy_itable_init=1,lazy_journal_init=1 "$0"`, image)
	cmd.Env = environment()
	if out, err := cmd.CombinedOutput(); err != nil {
		return health.Problemf("install e2fsprogs, and check the disk's size",
			"format %s: %w: %s", image, err, bytes.TrimSpace(out))
	}
	return nil
}

// lockDisk opens the image. A loop device keeps the open file and so its lock,
// which therefore tells when the kernel has finished with the disk.
func (h *Host) lockDisk() (*os.File, error) {
	image, err := os.OpenFile(h.file(diskImage), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := retry(func() error { return unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB) }); err != nil {
		_ = image.Close()
		return nil, health.Problemf("close the files that were opened in the host",
			"the disk of host %s is still in use: %w", h.Name, err)
	}
	return image, nil
}

func (h *Host) awaitDiskRelease() error {
	image, err := h.lockDisk()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return image.Close()
}

func (h *Host) mountDisk() error {
	if h.DiskSize == 0 {
		return nil
	}
	image, err := h.lockDisk()
	if err != nil {
		return err
	}
	defer func() { _ = image.Close() }()
	loop, err := attachLoop(image)
	if err != nil {
		return fmt.Errorf("attach %s to a loop device: %w", image.Name(), err)
	}
	defer func() { _ = loop.Close() }()
	// The image is all zeros already; zeroing it again would count as writes.
	return mount(loop.Name(), h.file(diskDir), "ext4", 0, "noinit_itable")
}

// attachLoop returns a device that detaches itself when its last user is gone.
func attachLoop(image *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for range 100 { // others may take a free device before we do
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", n), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
			return loop, nil
		}
		_ = loop.Close()
		if !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
	return nil, unix.EBUSY
}

// loopDevice returns the sysfs folder of the device that holds file.
func (h *Host) loopDevice(file *os.File) (string, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return "", err
	}
	var own unix.Stat_t
	if err := unix.Stat(h.dir, &own); err != nil {
		return "", err
	}
	const loopMajor = 7
	if h.DiskSize == 0 || unix.Major(stat.Dev) != loopMajor || stat.Dev == own.Dev {
		return "", fmt.Errorf("host %s has no disk image of its own", h.Name)
	}
	return fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)), nil
}

// cutDisk makes the file system drop its journal and take no more writes.
// It calls before once it knows that it can.
func (h *Host) cutDisk(before func()) error {
	const ext4Shutdown, noLogFlush = 0x8004587D, 2
	root, err := os.Open(h.Path("/"))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	// On any other device, this would cut the power of the machine's disk.
	if _, err := h.loopDevice(root); err != nil {
		return err
	}
	before()
	if err := unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, noLogFlush); err != nil {
		return fmt.Errorf("shut down the disk of host %s: %w", h.Name, err)
	}
	return nil
}

// BytesWritten reads the write counter of the running host's block device. It
// does not start at zero: subtract two readings from the same boot.
func (h *Host) BytesWritten() (int64, error) {
	const sectorsWritten, sectorSize = 6, 512
	root, err := os.Open(h.Path("/"))
	if err != nil {
		return 0, err
	}
	defer func() { _ = root.Close() }()
	device, err := h.loopDevice(root)
	if err != nil {
		return 0, err
	}
	stat, err := os.ReadFile(device + "/stat")
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat))
	if len(fields) <= sectorsWritten {
		return 0, fmt.Errorf("%s/stat has too few fields", device)
	}
	sectors, err := strconv.ParseInt(fields[sectorsWritten], 10, 64)
	return sectors * sectorSize, err
}

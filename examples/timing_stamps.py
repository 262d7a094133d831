"""Stamps: where each epoch's time goes, with rollouts from worker processes. Then run: rla profile"""

import multiprocessing
import time

import rla
import rla.gtimer as gt


def rollout(worker: int) -> gt.Times:
    gt.reset_root()
    gt.rename_root(f"worker {worker}")
    for _ in gt.timed_for(range(3)):
        time.sleep(0.002 * (worker + 1))
        gt.stamp("step")
    gt.stop()
    return gt.get_times()


@gt.wrap
def update() -> None:
    time.sleep(0.004)
    gt.stamp("forward")
    time.sleep(0.008)
    gt.stamp("backward")


def main() -> None:
    with multiprocessing.Pool(2) as pool, rla.start("stamps") as run:
        gt.stamp("set up")
        for epoch in gt.timed_for(range(4)):
            gt.attach_par_subdivision("workers", pool.map(rollout, range(2)))
            gt.stamp("sample")
            update()
            gt.stamp("train")
            run.log({"sample seconds": gt.get_times().stamps.itrs["sample"][-1]}, step=epoch)
        print(gt.report(include_itrs=False))
        print(gt.compare())


if __name__ == "__main__":
    main()

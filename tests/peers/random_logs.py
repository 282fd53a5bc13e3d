"""Logs in which users pick items at random, so that nothing may tell an event from a negative.

Each gives its columns, and for each but the user, the item and the time, what a negative should
hold in it: "kept", "taken" from the donor, or "blank".
"""

import numpy as np
import pyarrow as pa

START, DAY = 1_700_000_000, 86_400


class Shop:
    def __init__(self, seed, rows=24_000, users=600, items=200, skew=0.8, basket=1):
        self.random = random = np.random.default_rng(seed)
        self.rows, self.users, self.items = rows, users, items
        self.basket = np.arange(rows) // basket
        self.time = START + np.sort(random.integers(0, 100 * DAY, rows // basket))[self.basket]
        self.user = random.integers(0, users, rows)[self.basket]
        self.shares = 1 / np.arange(1, items + 1) ** skew
        self.item = random.choice(items, rows, p=self.shares / self.shares.sum())
        self.list_prices = random.lognormal(3, 0.7, items)

    def price(self):
        return self.list_prices[self.item] * self.random.uniform(0.9, 1.1, self.rows)

    def of_user(self, values):
        return self.random.integers(0, values, self.users)[self.user]

    def of_basket(self, values):
        return self.random.integers(0, values, self.rows)[self.basket]

    def log(self, **by_fate):
        columns = {"user": self.user, "item": self.item, "time": self.time}
        fates = {}
        for fate, own in by_fate.items():
            columns |= own
            fates |= dict.fromkeys(own, fate)
        return pa.table(columns), fates


def varying_price(seed):
    shop = Shop(seed, basket=4)
    kept = {
        "country": shop.of_user(6),
        "invoice": shop.basket,
        "device": np.array(["phone", "tablet", "desk"])[shop.of_basket(3)],
        "hour": shop.time // 3600 % 24,
        "noise": shop.random.random(shop.rows),
    }
    return shop.log(kept=kept, taken={"price": shop.price(), "category": shop.item % 7})


def single_events(seed):
    shop = Shop(seed)
    usual = shop.random.random(shop.rows) < 0.7
    kept = {
        "device": np.where(usual, shop.of_user(3), shop.of_basket(3)),
        "hour": shop.time // 3600 % 24,
        "line": np.arange(shop.rows),
    }
    return shop.log(kept=kept, taken={"price": shop.price()})


def drift(seed):
    shop = Shop(seed, items=600)
    day = (shop.time - START) / DAY
    shop.item = (5 * day).astype(int) + shop.random.integers(0, 100, shop.rows)
    price = shop.list_prices[shop.item] * (1 + day / 20)
    return shop.log(kept={"day": day.astype(int)}, taken={"price": price})


def promotions(seed):
    shop = Shop(seed, items=50, basket=3)
    week = (shop.time - START) // (7 * DAY)
    is_promoted = (shop.item + week) % 3 == 0
    price = shop.list_prices[shop.item] * np.where(is_promoted, 0.5, 1)
    return shop.log(kept={"week": week}, taken={"is_promoted": is_promoted, "price": price})


def wholesalers(seed):
    shop = Shop(seed, basket=3)
    price, packs = shop.price(), 1 + shop.item % 5
    quantity = packs * (1 + 9 * shop.of_user(2)) * shop.random.integers(1, 4, shop.rows)
    totals = np.bincount(shop.basket, price)[shop.basket]
    blank = {"quantity": quantity, "total": quantity * price, "basket_total": totals}
    return shop.log(taken={"price": price}, blank=blank)


def members(seed):
    shop = Shop(seed)
    member, hour = shop.of_user(2), shop.time // 3600 % 24
    blank = {
        "paid": shop.price() * (1 - 0.2 * member),
        "happy_hour_price": shop.price() * np.where(hour % 2, 0.7, 1),
    }
    return shop.log(kept={"member": member, "hour": hour}, blank=blank)


def distances(seed):
    shop = Shop(seed, items=40, skew=0)
    home, depot = shop.of_user(4), shop.item % 4
    places = shop.random.random(shop.users)[shop.user], shop.random.random(40)[shop.item]
    blank = {"distance": abs(places[0] - places[1]), "is_local": home == depot}
    return shop.log(kept={"home": home}, taken={"depot": depot}, blank=blank)


def reordered(seed):
    shop = Shop(seed, items=100, skew=0)
    flag = np.ones(shop.rows, bool)
    flag[np.unique(shop.user * shop.items + shop.item, return_index=True)[1]] = False
    visit = np.zeros(shop.rows, int)
    for user in range(shop.users):
        visit[shop.user == user] = np.arange((shop.user == user).sum())
    return shop.log(kept={"visit": visit}, blank={"reordered": flag})


def coupons(seed):
    shop = Shop(seed)
    coupon, count = shop.of_basket(2), 1 + shop.of_basket(4)
    price = shop.price() * (1 - 0.3 * coupon)
    taken = {"coupon": coupon, "price": price, "count": count, "total": count * price}
    return shop.log(taken=taken)


def sparse(seed):
    shop = Shop(seed, users=8000, items=200_000, skew=0)
    return shop.log(kept={"country": shop.of_user(5)}, taken={"price": shop.price()})


def nested(seed):
    shop = Shop(seed)
    price, country = shop.price(), shop.of_user(5)
    taken = {
        "offer": [{"price": own, "seller": "a"} for own in price],
        "tiers": [[own, own * 0.9] for own in price],
        "url": [f"/p/{item}?visit={row}" for row, item in enumerate(shop.item)],
    }
    kept = {"languages": [[int(own), 9] for own in country]}
    blank = {"sale": [{"price": a, "country": b} for a, b in zip(price, country)]}
    return shop.log(kept=kept, taken=taken, blank=blank)


def nulls(seed):
    shop = Shop(seed)
    no_item, no_user = shop.random.random((2, shop.rows)) < 0.2
    price = pa.array(shop.price(), mask=no_item)
    shop.item, shop.user = pa.array(shop.item, mask=no_item), pa.array(shop.user, mask=no_user)
    return shop.log(taken={"price": price})


def few_items(seed):
    shop = Shop(seed, items=4, basket=3)
    return shop.log(kept={"country": shop.of_user(5)}, taken={"price": shop.price()})


def one_bestseller(seed):
    shop = Shop(seed, items=30, skew=2.5)
    return shop.log(taken={"price": shop.price()})


def ratings(seed):
    shop = Shop(seed, users=400, items=300, skew=1)
    for user in range(shop.users):
        own = np.flatnonzero(shop.user == user)
        shop.item[own] = np.argsort(shop.random.exponential(1 / shop.shares))[: len(own)]
    return shop.log(kept={"stars": 1 + shop.of_basket(5)}, taken={"year": shop.item % 30})


LOGS = [
    varying_price,
    single_events,
    drift,
    promotions,
    wholesalers,
    members,
    distances,
    reordered,
    coupons,
    sparse,
    nested,
    nulls,
    few_items,
    one_bestseller,
    ratings,
]

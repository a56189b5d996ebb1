"""Runs a shop with SQLAlchemy and Alembic."""

import os
from contextlib import suppress
from decimal import Decimal

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.dialects.mysql import insert
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, joinedload, mapped_column, relationship, selectinload


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Product(Base):
    __tablename__ = "products"
    sku: Mapped[str] = mapped_column(sa.String(20), unique=True)
    price: Mapped[Decimal] = mapped_column(sa.Numeric(8, 2))


class Note(Base):
    __tablename__ = "notes"
    order_id: Mapped[int] = mapped_column(sa.ForeignKey("orders.id"))
    body: Mapped[str] = mapped_column(sa.Text)


class Order(Base):
    __tablename__ = "orders"
    __table_args__ = (sa.UniqueConstraint("customer_id", "product_id", name="one_each"),)
    customer_id: Mapped[int] = mapped_column(sa.ForeignKey("customers.id"))
    product_id: Mapped[int] = mapped_column(sa.ForeignKey("products.id"))
    quantity: Mapped[int]
    product: Mapped[Product] = relationship()
    notes: Mapped[list[Note]] = relationship(cascade="all, delete-orphan")


class Customer(Base):
    __tablename__ = "customers"
    name: Mapped[str] = mapped_column(sa.String(40))
    email: Mapped[str] = mapped_column(sa.String(80), unique=True)
    town: Mapped[str] = mapped_column(sa.String(40), server_default="Zürich")
    orders: Mapped[list[Order]] = relationship(cascade="all, delete-orphan", order_by=Order.quantity)


def fill(session: Session) -> None:
    tea, cup = Product(sku="tea", price=Decimal("3.50")), Product(sku="cup", price=Decimal(8))
    customers = [
        Customer(
            name=name,
            email=f"{name}@example.com",
            orders=[Order(product=tea, quantity=i + 1), Order(product=cup, quantity=20 - i, notes=[Note(body=f"for {name}")])],
        )
        for i, name in enumerate(["Ann", "Bob", "Cy", "Di", "Ed", "Flo", "Gus", "Zoë"])
    ]
    session.add_all(customers)
    session.commit()
    print([(customer.name, customer.town) for customer in customers])  # read again, by their ids
    for customer_id in customers[0].id, 1 << 30:
        try:
            with session.begin_nested():
                session.add(Order(customer_id=customer_id, product_id=tea.id, quantity=1))
        except IntegrityError as error:
            print("refused:", error.orig and error.orig.args[0])
    session.execute(sa.insert(Customer), [{"name": name, "email": f"{name}@example.com"} for name in ("Hal", "Ivy", "Jon")])
    upsert = insert(Order).values([{"customer_id": c.id, "product_id": tea.id, "quantity": 40} for c in customers[5:]])
    session.execute(upsert.on_duplicate_key_update(quantity=Order.quantity + upsert.inserted.quantity))
    session.commit()


def change(session: Session) -> None:
    for order in session.scalars(sa.select(Order).where(Order.quantity < 3).with_for_update()):
        order.quantity += 30
    with suppress(LookupError), session.begin_nested():
        session.execute(sa.delete(Order).where(Order.quantity < 10))
        raise LookupError
    print("matched:", session.connection().execute(sa.update(Order).values(quantity=sa.func.greatest(Order.quantity, 4))).rowcount)
    session.delete(session.scalars(sa.select(Customer).filter_by(name="Bob")).one())
    session.commit()


def read(session: Session) -> None:
    orders = joinedload(Customer.orders).options(joinedload(Order.product), selectinload(Order.notes))
    for customer in session.scalars(sa.select(Customer).options(orders).order_by(Customer.name).offset(2).limit(5)).unique():
        print(customer.name, [(o.product.sku, o.quantity, [note.body for note in o.notes]) for o in customer.orders])
    totals = sa.select(Product.sku, sa.func.sum(Order.quantity * Product.price)).join_from(Order, Product)
    print(session.execute(totals.group_by(Product.sku).order_by(Product.sku)).all())
    print(session.query(Customer).filter(~Customer.orders.any()).count())
    print(list(session.scalars(sa.select(Order.quantity).order_by(Order.quantity).execution_options(yield_per=4))))


def inspect(connection: sa.Connection) -> None:
    context = MigrationContext.configure(connection)
    print("drift:", compare_metadata(context, Base.metadata))
    operations = Operations(context)
    operations.add_column("orders", sa.Column("placed", sa.DateTime, comment="in UTC"))
    operations.create_index("by_time", "orders", ["placed"])
    inspector = sa.inspect(connection)
    print(inspector.default_schema_name, inspector.get_table_names(), inspector.has_table("missing"))
    for table in "customers", "orders", "notes":
        print(inspector.get_columns(table), inspector.get_indexes(table), inspector.get_foreign_keys(table), sep="\n")


def main() -> None:
    user, password, host, port, name = (os.environ[f"DB_{key}"] for key in ("USER", "PASSWORD", "HOST", "PORT", "NAME"))
    engine = sa.create_engine(sa.URL.create("mysql", user, password, host, int(port), name))
    Base.metadata.create_all(engine)
    for step in fill, change, read:
        with Session(engine) as session:
            step(session)
    with engine.begin() as connection:
        inspect(connection)
    print("done")


if __name__ == "__main__":
    main()

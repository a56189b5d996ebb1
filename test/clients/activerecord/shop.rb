# frozen_string_literal: true

# Runs a shop with ActiveRecord.

require 'logger'
require 'active_record'

# The shop's tables.
class CreateShop < ActiveRecord::Migration[6.1]
  # @return [void]
  def change
    create_table :products do |t|
      t.string :sku, index: { unique: true }
      t.decimal :price, precision: 8, scale: 2
    end
    create_table :customers do |t|
      t.string :name
      t.string :email, index: { unique: true }
      t.timestamps
    end
    create_table :orders do |t|
      t.references :customer, :product, null: false, foreign_key: true
      t.integer :amount
      t.index %i[customer_id product_id], unique: true
    end
    create_table :notes do |t|
      t.references :order, null: false, foreign_key: true
      t.text :body
    end
    create_join_table :customers, :products, table_name: :favorites
    rename_column :orders, :amount, :quantity
    add_column :orders, :lock_version, :integer, null: false, default: 0
  end
end

class Product < ActiveRecord::Base; end

class Note < ActiveRecord::Base; end

# One product that one customer has bought.
class Order < ActiveRecord::Base
  belongs_to :customer
  belongs_to :product
  has_many :notes, dependent: :delete_all
end

# Someone who buys.
class Customer < ActiveRecord::Base
  has_many :orders, dependent: :destroy
  has_many :notes, through: :orders
  has_and_belongs_to_many :favorites, class_name: 'Product', join_table: :favorites
  validates :email, uniqueness: true
end

# Migrates as Rails does: under a named lock, and with a record of the version.
# @return [void]
def migrate
  ActiveRecord::Migration.verbose = false
  versions = ActiveRecord::Base.connection.schema_migration
  ActiveRecord::Migrator.new(:up, [CreateShop.new('CreateShop', 1)], versions).migrate
  p versions.all_versions
end

# @return [void]
def fill
  tea, cup = Product.create!([{ sku: 'tea', price: 3.5 }, { sku: 'cup', price: 8 }])
  %w[Ann Bob Cy Di Ed Flo Gus Zoë].each_with_index do |name, i|
    customer = Customer.create!(name:, email: "#{name}@example.com", favorites: [tea, cup].first(i % 3))
    customer.orders.create!(product: cup, quantity: 20 - i).notes.create!(body: "for #{customer.reload.name}")
  end
  rows = Customer.order(:name).ids.map.with_index(1) { |id, i| { customer_id: id, product_id: tea.id, quantity: i } }
  Order.insert_all!(rows.first(6))
  Order.upsert_all(rows.last(4).map { |row| row.merge(quantity: row[:quantity] + 40) })
  p Customer.create(email: 'Ann@example.com').errors.full_messages
  [rows.first, rows.first.merge(customer_id: 1 << 40)].each do |row|
    Order.create!(row)
  rescue ActiveRecord::RecordNotUnique, ActiveRecord::InvalidForeignKey => e
    p e.class
  end
end

# @return [void]
def change
  Customer.find_by!(name: 'Ann').update!(name: 'Anna')
  Customer.find_or_create_by!(name: 'Hal', email: 'Hal@example.com')
  Order.transaction do
    Order.lock.where(quantity: ..2).each { |order| order.update!(quantity: order.quantity + 30) }
    Order.transaction(requires_new: true) do
      p Order.where(quantity: ..10).delete_all
      raise ActiveRecord::Rollback
    end
    p Order.joins(:product).where(products: { sku: 'cup' }).update_all('quantity = GREATEST(quantity, 15)')
    Customer.find_by!(name: 'Bob').destroy!
  end
end

# @return [void]
def read
  Customer.eager_load(orders: :product).preload(:favorites, :notes).order(:name).offset(2).limit(4).each do |customer|
    orders = customer.orders.map { |order| [order.product.sku, order.quantity] }
    p [customer.name, orders.sort, customer.favorites.map(&:sku).sort, customer.notes.map(&:body)]
  end
  p Order.joins(:product).group(:sku).order(:sku).sum('quantity * price')
  p Customer.where.missing(:orders).pluck(:name), Customer.joins(:notes).distinct.count, Order.average(:quantity)
  p Order.in_batches(of: 5).map(&:count)
end

# @return [void]
def dump_schema
  p ActiveRecord::Base.connection.tables.sort
  ActiveRecord::SchemaDumper.dump
end

ActiveRecord::Base.establish_connection(
  adapter: 'mysql2', host: ENV.fetch('DB_HOST'), port: ENV.fetch('DB_PORT'), database: ENV.fetch('DB_NAME'),
  username: ENV.fetch('DB_USER'), password: ENV.fetch('DB_PASSWORD')
)
migrate
fill
change
read
dump_schema
puts 'done'

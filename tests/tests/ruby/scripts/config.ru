require "./shop"

run ->(env) { [200, {}, [ShopController.new.public_send(env["PATH_INFO"].delete_prefix("/"))]] }
